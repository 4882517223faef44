//! A JSON object with one long list in it. Nothing is parsed further, since that takes many times the text's size.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};

pub(crate) struct RawList<'a> {
    field: &'static str,
    others: BTreeMap<String, &'a RawValue>,
    pub(crate) items: Vec<&'a RawValue>,
}

impl<'a> RawList<'a> {
    /// A `field` that is absent or null is an empty list.
    pub(crate) fn parse(json: &'a [u8], field: &'static str) -> Option<Self> {
        let mut others: BTreeMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
        let items: Option<_> = serde_json::from_str(others.remove(field).map_or("null", RawValue::get)).ok()?;
        Some(Self { field, others, items: items.unwrap_or_default() })
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let items = to_raw_value(&self.items).unwrap_or_default();
        let others = self.others.iter().map(|(name, value)| (name.as_str(), *value));
        serde_json::to_vec(&others.chain([(self.field, &*items)]).collect::<BTreeMap<_, _>>()).unwrap_or_default()
    }
}
