//! Names for clients, from a file such as `kubectl get pods -o wide` prints, or `/etc/hosts`.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::model::text;

const OTHERS: &str = " or others";

#[derive(Default)]
pub(crate) struct Names(HashMap<IpAddr, String>);

#[derive(Debug, thiserror::Error)]
#[error("it has no address with a name")]
pub(crate) struct NoNames;

impl Names {
    pub(crate) fn parse(file: &str) -> Result<Self, NoNames> {
        let mut running = Self::default();
        let mut ended = Self::default();
        let mut name_columns = 1;
        for line in console::strip_ansi_codes(file).lines() {
            let words = words(line.split('#').next().unwrap_or_default());
            if words.starts_with(&["NAMESPACE", "NAME"]) {
                name_columns = 2;
            }
            let Some(address) = words.iter().find_map(|word| word.parse::<IpAddr>().ok()) else { continue };
            let has_ended =
                words.iter().skip(name_columns).any(|word| ["Completed", "Error", "Evicted"].contains(word));
            let parts: Vec<&str> =
                words.into_iter().filter(|word| word.parse::<IpAddr>().is_err()).take(name_columns).collect();
            let name = text::one_line(&parts.join("/"), 200);
            if name.is_empty() {
                continue;
            }
            if has_ended {
                ended.add(address, &name);
            } else {
                running.add(address, &name);
            }
        }
        // A pod that has ended may have passed its address on, so it is named only if no other has it.
        let mut all = ended;
        all.0.extend(running.0);
        if all.0.is_empty() { Err(NoNames) } else { Ok(all) }
    }

    fn add(&mut self, address: IpAddr, name: &str) {
        let known = self.0.entry(address.to_canonical()).or_insert_with(|| name.to_owned());
        // Pods on the host's network share its address.
        if known != name && !known.ends_with(OTHERS) {
            known.push_str(OTHERS);
        }
    }

    pub(super) fn of(&self, client: &str) -> Option<String> {
        self.0.get(&client.parse::<IpAddr>().ok()?.to_canonical()).cloned()
    }
}

/// What stands in quotes is one word.
fn words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for (position, part) in line.split('"').enumerate() {
        let is_quoted = position % 2 == 1;
        if is_quoted {
            words.push(part);
        } else {
            words.extend(part.split([' ', '\t', ',', ';', '|']));
        }
    }
    words.into_iter().map(str::trim).filter(|word| !word.is_empty()).collect()
}
