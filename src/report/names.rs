//! Names for clients, from a file such as `kubectl get pods -o wide` prints, or `/etc/hosts`.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::model::text;

const OTHERS: &str = " or others";

#[derive(Default)]
pub(crate) struct Names(HashMap<IpAddr, String>);

impl Names {
    /// `None` if no line has both an address and a name.
    pub(crate) fn parse(file: &str) -> Option<Self> {
        let (mut names, mut columns) = (HashMap::<IpAddr, String>::new(), 1);
        // A pod that has ended may have passed its address on, so it is named only if no other has it.
        let mut ended = HashMap::new();
        for line in file.lines() {
            let words = words(line.split('#').next().unwrap_or_default());
            if words.starts_with(&["NAMESPACE", "NAME"]) {
                columns = 2;
            }
            let Some(address) = words.iter().find_map(|word| word.parse::<IpAddr>().ok()) else { continue };
            let has_ended = words.iter().skip(columns).any(|word| ["Completed", "Error", "Evicted"].contains(word));
            let name: Vec<&str> =
                words.into_iter().filter(|word| word.parse::<IpAddr>().is_err()).take(columns).collect();
            let name = text::one_line(&name.join("/"), 200);
            if !name.is_empty() {
                let known = if has_ended { &mut ended } else { &mut names }
                    .entry(address.to_canonical())
                    .or_insert_with(|| name.clone());
                // Pods on the host's network share its address.
                if *known != name && !known.ends_with(OTHERS) {
                    known.push_str(OTHERS);
                }
            }
        }
        ended.extend(names);
        (!ended.is_empty()).then_some(Self(ended))
    }

    pub(super) fn of(&self, client: &str) -> Option<String> {
        self.0.get(&client.parse::<IpAddr>().ok()?.to_canonical()).cloned()
    }
}

/// What stands in quotes is one word.
fn words(line: &str) -> Vec<&str> {
    let parts = line.split('"').enumerate();
    let words = parts.flat_map(|(at, part)| part.split(move |c| at % 2 == 0 && " \t,;|".contains(c)));
    words.map(str::trim).filter(|word| !word.is_empty()).collect()
}
