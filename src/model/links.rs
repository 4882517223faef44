//! URLs of the factory's own files inside PXE scripts and `talosctl` lists.

use super::{Key, Kind, parse_reference};

/// iPXE commands whose first operand is a URL to fetch.
const FETCHING_COMMANDS: [&str; 8] =
    ["kernel", "initrd", "chain", "module", "imgfetch", "imgload", "imgselect", "imgexec"];

pub(crate) fn has_links(kind: Kind) -> bool {
    matches!(kind, Kind::Pxe | Kind::TalosctlList)
}

/// The files that a document links to.
pub(crate) fn linked(kind: Kind, document: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    rewrite(kind, document, &mut |url| {
        keys.extend(file_at(url));
        url.to_owned()
    });
    keys
}

/// The document as it is stored: its links have no credentials and no query.
pub(crate) fn without_credentials(kind: Kind, document: &[u8]) -> Vec<u8> {
    rewrite(kind, document, &mut |url| {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
        let rest = if file_at(url).is_some() { rest.split('?').next().unwrap_or(rest) } else { rest };
        format!("{scheme}://{rest}")
    })
}

/// The document as it is served: its links to the factory's files start with `base`.
pub(crate) fn rebased(kind: Kind, document: &[u8], base: &str) -> Vec<u8> {
    rewrite(kind, document, &mut |url| file_at(url).map_or_else(|| url.to_owned(), |key| format!("{base}{key}")))
}

fn file_at(url: &str) -> Option<Key> {
    // A password may hold any character, a slash too.
    let location = url.rsplit_once('@').map_or_else(|| url.to_owned(), |(_, host)| format!("http://{host}"));
    let key = parse_reference(&location).ok()?.key;
    matches!(key.kind(), Kind::Asset | Kind::Talosctl).then_some(key)
}

fn is_url(word: &str) -> bool {
    word.starts_with("http://") || word.starts_with("https://")
}

fn rewrite(kind: Kind, document: &[u8], replace: &mut dyn FnMut(&str) -> String) -> Vec<u8> {
    match (kind, str::from_utf8(document)) {
        (Kind::Pxe, Ok(script)) => {
            script.split_inclusive('\n').map(|line| rewrite_command(line, replace)).collect::<String>().into_bytes()
        }
        (Kind::TalosctlList, _) => rewrite_list(document, replace).unwrap_or_else(|| document.to_vec()),
        _ => document.to_vec(),
    }
}

/// Later URLs on the line belong to the kernel's command line, and stay.
fn rewrite_command(line: &str, replace: &mut dyn FnMut(&str) -> String) -> String {
    let mut words = line.split_ascii_whitespace();
    let fetches = words.next().is_some_and(|command| FETCHING_COMMANDS.contains(&command));
    match words.find(|word| is_url(word)).filter(|_| fetches) {
        Some(url) => line.replacen(url, &replace(url), 1),
        None => line.to_owned(),
    }
}

fn rewrite_list(document: &[u8], replace: &mut dyn FnMut(&str) -> String) -> Option<Vec<u8>> {
    let urls: Vec<String> = serde_json::from_slice(document).ok()?;
    let urls: Vec<String> = urls.into_iter().map(|url| if is_url(&url) { replace(&url) } else { url }).collect();
    serde_json::to_vec(&urls).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fetched_url_of_a_line_is_rewritten() {
        let path = format!("/image/{}/v1.13.6/kernel-amd64", "a".repeat(64));
        let script =
            format!("#!ipxe\nkernel https://me:p/w@pxe.test{path}?token=t config=https://other.test{path}\nboot");
        let stored = without_credentials(Kind::Pxe, script.as_bytes());
        assert_eq!(
            stored,
            format!("#!ipxe\nkernel https://pxe.test{path} config=https://other.test{path}\nboot").as_bytes()
        );
        let served = format!("#!ipxe\nkernel http://cache{path} config=https://other.test{path}\nboot");
        assert_eq!(rebased(Kind::Pxe, &stored, "http://cache"), served.as_bytes());
    }
}
