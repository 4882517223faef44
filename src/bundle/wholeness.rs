//! Which of a delta's things are whole at a site that lacks some of its base.

use std::collections::{HashMap, HashSet};

use super::catalog::Object;
use crate::model::{Digest, Key, Kind};

pub(super) struct Wholeness {
    /// The things that are whole, with all their parts.
    pub(super) kept: HashSet<Key>,
    /// The others, as people name them: an image, not its layer.
    pub(super) lacking: Vec<Key>,
}

/// `children` has the parts of each document that can be read.
pub(super) fn judge(objects: &[Object], absent: &HashSet<Digest>, children: &HashMap<&Key, Vec<Key>>) -> Wholeness {
    let mut parents = HashMap::<&Key, Vec<&Key>>::new();
    for (parent, child) in
        children.iter().flat_map(|(parent, children)| children.iter().map(move |child| (*parent, child)))
    {
        parents.entry(child).or_default().push(parent);
    }
    let missing: Vec<&Key> =
        objects.iter().filter(|object| absent.contains(&object.digest)).map(|object| &object.name).collect();
    let broken = reach(missing.clone(), |key| parents.get(key).cloned().unwrap_or_default());
    // What a missing manifest lists is not known, so any stray part in its repository may be one of its parts.
    let unknown: HashSet<_> =
        missing.iter().filter(|key| key.kind().is_document()).filter_map(|key| key.repository()).collect();
    let is_thing = |object: &&Object| {
        let name = &object.name;
        let may_be_part = matches!(name.kind(), Kind::Blob | Kind::Manifest) || name.is_signature();
        let is_stray = may_be_part && name.repository().is_some_and(|repository| unknown.contains(repository));
        object.is_root || name.kind().is_linked() || !(parents.contains_key(name) || is_stray)
    };
    let (lacking, whole): (Vec<&Key>, _) =
        objects.iter().filter(is_thing).map(|object| &object.name).partition(|name| broken.contains(name));
    let kept = reach(whole, |key| children.get(key).into_iter().flatten().collect());
    let lacking = if lacking.is_empty() { missing } else { lacking };
    Wholeness { kept: kept.into_iter().cloned().collect(), lacking: lacking.into_iter().cloned().collect() }
}

/// `from`, and all that `next` leads to from there.
pub(super) fn reach<'a>(mut from: Vec<&'a Key>, next: impl Fn(&'a Key) -> Vec<&'a Key>) -> HashSet<&'a Key> {
    let mut reached = HashSet::new();
    while let Some(key) = from.pop() {
        if reached.insert(key) {
            from.extend(next(key));
        }
    }
    reached
}
