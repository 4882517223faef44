//! Names for clients, from a file such as `kubectl get pods -o wide` prints, or `/etc/hosts`.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::model::text;

#[derive(Default)]
pub(crate) struct Names(HashMap<IpAddr, String>);

impl Names {
    /// `None` if no line has both an address and a name.
    pub(crate) fn parse(file: &str) -> Option<Self> {
        let (mut names, mut columns) = (HashMap::<IpAddr, String>::new(), 1);
        for line in file.lines() {
            let line = line.split('#').next().unwrap_or_default();
            let words: Vec<&str> = line.split([' ', '\t', ',', ';', '"']).filter(|word| !word.is_empty()).collect();
            if words.starts_with(&["NAMESPACE", "NAME"]) {
                columns = 2;
            }
            let Some(address) = words.iter().find_map(|word| word.parse::<IpAddr>().ok()) else { continue };
            let name = words
                .into_iter()
                .filter(|word| word.parse::<IpAddr>().is_err())
                .take(columns)
                .collect::<Vec<_>>()
                .join("/");
            if !name.is_empty() {
                // Pods on the host's network share its address.
                let shared =
                    |first: &mut String| *first = format!("{} or others", first.trim_end_matches(" or others"));
                names.entry(address.to_canonical()).and_modify(shared).or_insert_with(|| text::one_line(&name, 200));
            }
        }
        (!names.is_empty()).then_some(Self(names))
    }

    pub(super) fn of(&self, client: &str) -> Option<String> {
        self.0.get(&client.parse::<IpAddr>().ok()?.to_canonical()).cloned()
    }
}
