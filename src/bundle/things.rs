//! Which of a bundle's names are things of their own, as people name them: an image, not its layer.

use std::collections::HashSet;

use super::catalog::Object;
use crate::cache::ingest::Records;
use crate::model::{Key, Kind};

/// `records` describes `objects`, except that the bytes of the `unread` ones are not at hand.
pub(super) fn things<'a>(objects: &'a [Object], records: &Records, unread: &HashSet<&Key>) -> Vec<&'a Object> {
    let listed = records.listed();
    // What an unread manifest lists is not known, so any stray part in its repository may be one of its parts.
    let unknown: HashSet<_> =
        unread.iter().filter(|name| name.kind().is_document()).filter_map(|name| name.repository()).collect();
    let is_thing = |object: &&Object| {
        let name = &object.name;
        let may_be_part = matches!(name.kind(), Kind::Blob | Kind::Manifest) || name.is_signature();
        let is_stray = may_be_part && name.repository().is_some_and(|repository| unknown.contains(repository));
        object.is_root || name.kind().is_linked() || !(listed.contains(name) || is_stray)
    };
    objects.iter().filter(is_thing).collect()
}
