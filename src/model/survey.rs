//! The one answer to "is it whole?", for a store, an ingest and a bundle alike.
//!
//! An image is whole for a platform when all that a node of that platform pulls is there. Anything that has no platform
//! is whole or not. The walk reads only what a [`Lookup`] tells it, and changes nothing.

use std::collections::{BTreeSet, HashSet};

use super::{Digest, Key, Kind, Outline, Platform, Platforms};

/// Real images have some hundreds. Indexes that share their manifests could otherwise multiply into millions.
const MOST_PARTS: usize = 50_000;

pub(crate) trait Lookup {
    /// `None` if the name is not there.
    fn find(&self, name: &Key) -> Option<Node<'_>>;
}

/// What the walk needs to know of a name that is there.
pub(crate) struct Node<'a> {
    pub(crate) content: Content,
    pub(crate) children: &'a [Key],
    pub(crate) outline: Option<&'a Outline>,
    /// For an index, the platforms that a command brought it for.
    pub(crate) brought_for: &'a BTreeSet<Platform>,
}

#[derive(Clone, Copy)]
pub(crate) struct Content {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// A node pulls it.
    Needed,
    /// Listed, but pulled by no node: an attestation, or a second manifest for one platform.
    Spare,
    /// A layer that nodes fetch from elsewhere, so that it is never missing.
    Foreign,
    /// A signature or another attachment that is there, or a part of one.
    Attached,
}

#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) name: Key,
    pub(crate) listed_by: Option<Key>,
    pub(crate) role: Role,
    /// `None` if every platform has it.
    pub(crate) platform: Option<Platform>,
    /// `None` if it is not there.
    pub(crate) content: Option<Content>,
}

/// All that is under one name, there or not. A part that two platforms share is listed for each.
#[derive(Default)]
pub(crate) struct Survey {
    parts: Vec<Part>,
    /// The manifests whose parts cannot all be known or stored, each with the reason.
    faults: Vec<(Part, Box<str>)>,
    /// The platforms that the image has, as far as its stored documents say.
    offered: BTreeSet<Platform>,
    brought_for: BTreeSet<Platform>,
    /// The topmost index.
    index: Option<Key>,
    /// The configurations that are not there, and would say which platform their image is for.
    unread_configurations: Vec<Key>,
}

impl Part {
    pub(crate) fn is_missing(&self) -> bool {
        self.content.is_none() && self.role != Role::Foreign
    }

    fn is_for(&self, platforms: &Platforms) -> bool {
        self.platform.as_ref().is_none_or(|own| platforms.includes(own))
    }

    fn child(&self, name: &Key) -> Self {
        let listed_by = Some(self.name.clone());
        Self { name: name.clone(), listed_by, role: self.role, platform: self.platform.clone(), content: None }
    }
}

impl Survey {
    pub(crate) fn of(root: &Key, lookup: &impl Lookup) -> Self {
        let mut survey = Self::default();
        let root = Part { name: root.clone(), listed_by: None, role: Role::Needed, platform: None, content: None };
        let mut pending = vec![root];
        let mut seen = HashSet::new();
        while let Some(mut part) = pending.pop() {
            if survey.parts.len() + pending.len() >= MOST_PARTS {
                let cause = format!("it has more than the limit of {MOST_PARTS} parts");
                survey.faults.push((Part { role: Role::Needed, platform: None, ..part }, cause.into()));
                break;
            }
            if !seen.insert((part.name.clone(), part.role, part.platform.clone())) {
                continue;
            }
            if let Some(node) = lookup.find(&part.name) {
                part.content = Some(node.content);
                // Reversed, so that parts come off the stack in the order in which they are listed.
                pending.extend(survey.children_of(&part, &node, lookup).into_iter().rev());
            }
            if part.role == Role::Needed {
                survey.offered.extend(part.platform.clone());
            }
            survey.parts.push(part);
        }
        survey
    }

    fn children_of(&mut self, parent: &Part, node: &Node<'_>, lookup: &impl Lookup) -> Vec<Part> {
        if let Some(cause) = node.outline.and_then(|outline| outline.fault.as_ref()) {
            self.faults.push((parent.clone(), cause.clone()));
        }
        let listed = node.children.iter().filter(|child| !child.is_signature() && !child.kind().is_derived());
        let mut children: Vec<Part> = listed.map(|child| parent.child(child)).collect();
        if let Some(outline) = node.outline {
            for child in &mut children {
                if child.name.digest().is_some_and(|digest| outline.foreign.contains(&digest)) {
                    child.role = Role::Foreign;
                }
            }
        }
        if parent.role == Role::Needed && parent.name.kind() == Kind::Manifest {
            if children.iter().any(|child| child.name.kind() == Kind::Manifest) {
                self.index.get_or_insert_with(|| parent.name.clone());
                self.brought_for.extend(node.brought_for.iter().cloned());
                children = by_platform(children, node.outline.map_or(&[], |outline| &outline.manifests));
            } else if parent.platform.is_none() {
                self.give_configured_platform(&mut children, lookup);
            }
        }
        let attached = node.children.iter().filter(|child| child.is_signature() && lookup.find(child).is_some());
        children.extend(attached.map(|child| Part { role: Role::Attached, ..parent.child(child) }));
        children
    }

    /// A manifest that no index gives a platform is for the one in its configuration, which it lists first.
    fn give_configured_platform(&mut self, children: &mut [Part], lookup: &impl Lookup) {
        let Some(configuration) = children.first().map(|first| first.name.clone()) else { return };
        match lookup.find(&configuration) {
            Some(node) => {
                for child in children {
                    child.platform = node.outline.and_then(|outline| outline.platform.clone());
                }
            }
            None => self.unread_configurations.push(configuration),
        }
    }

    /// What keeps it from being whole for some platform.
    fn gaps(&self) -> impl Iterator<Item = &Part> {
        let missing = self.parts.iter().filter(|part| part.is_missing());
        missing.chain(self.faults.iter().map(|(part, _)| part)).filter(|part| part.role == Role::Needed)
    }

    /// The platforms that it is whole for. Anything that has no platform has none, even if it is whole.
    pub(crate) fn whole_platforms(&self) -> BTreeSet<Platform> {
        let mut whole = self.offered.clone();
        for gap in self.gaps() {
            match &gap.platform {
                Some(platform) => whole.remove(platform),
                None => return BTreeSet::new(),
            };
        }
        whole
    }

    /// Whether it is whole for at least one platform, or is whole and has none.
    pub(crate) fn is_usable(&self) -> bool {
        self.gaps().next().is_none() || !self.whole_platforms().is_empty()
    }

    /// Whether it has any of `platforms`, and is whole for each of them that it has.
    pub(crate) fn is_whole_for(&self, platforms: &Platforms) -> bool {
        self.offers(platforms) && !self.gaps().any(|gap| gap.is_for(platforms))
    }

    /// Whether it is usable, and lacks no platform that it was brought for. People are told "incomplete" otherwise.
    pub(crate) fn is_complete(&self) -> bool {
        let brought: Vec<&Platform> =
            self.offered.iter().filter(|own| self.brought_for.iter().any(|brought| brought.matches(own))).collect();
        self.is_usable() && !self.gaps().any(|gap| gap.platform.as_ref().is_some_and(|own| brought.contains(&own)))
    }

    /// The platforms to judge it by when a command names none.
    pub(crate) fn as_brought(&self) -> Platforms {
        let brought: Platforms = self.brought_for.iter().cloned().collect();
        if brought != Platforms::All && self.offers(&brought) {
            return brought;
        }
        self.whole_platforms().into_iter().collect()
    }

    pub(crate) fn offered(&self) -> &BTreeSet<Platform> {
        &self.offered
    }

    /// True also of anything that has no platform, or whose platform is not known yet.
    pub(crate) fn offers(&self, platforms: &Platforms) -> bool {
        self.offered.is_empty() || self.offered.iter().any(|own| platforms.includes(own))
    }

    pub(crate) fn brought_for(&self) -> &BTreeSet<Platform> {
        &self.brought_for
    }

    /// The platforms whose own manifest is there. Releases that recorded no platforms for "all" meant these.
    pub(crate) fn begun_platforms(&self) -> BTreeSet<Platform> {
        let begun = self.parts.iter().filter(|part| part.role == Role::Needed && part.content.is_some());
        begun.filter_map(|part| part.platform.clone()).collect()
    }

    pub(crate) fn index(&self) -> Option<&Key> {
        self.index.as_ref()
    }

    pub(crate) fn unread_configurations(&self) -> &[Key] {
        &self.unread_configurations
    }

    /// Why a manifest that `platforms` need can never be whole.
    pub(crate) fn fault(&self, platforms: &Platforms) -> Option<&str> {
        self.faults.iter().find(|(part, _)| part.is_for(platforms)).map(|(_, cause)| &**cause)
    }

    /// Why it is not whole for `platforms`, as the rest of a sentence that starts with its name.
    pub(crate) fn shortfall(&self, platforms: &Platforms) -> String {
        if let (false, Platforms::Only(wanted)) = (self.offers(platforms), platforms) {
            return format!("has no {}, only {}", Platform::join(wanted), Platform::join(&self.offered));
        }
        let missing: Vec<&Part> = self.missing_for(platforms).collect();
        match (self.fault(platforms), missing.first()) {
            (Some(cause), _) => format!("cannot be whole, since {cause}"),
            (None, Some(first)) => format!("lacks {} of its parts, such as {}", missing.len(), first.name),
            (None, None) => "lacks nothing".to_owned(),
        }
    }

    /// Those of `platforms` that the image does not have at all, though it has others.
    pub(crate) fn not_offered<'a>(&self, platforms: &'a Platforms) -> Vec<&'a Platform> {
        let Platforms::Only(wanted) = platforms else { return Vec::new() };
        let is_offered =
            |wanted: &Platform| self.offered.is_empty() || self.offered.iter().any(|own| own.matches(wanted));
        wanted.iter().filter(|wanted| !is_offered(wanted)).collect()
    }

    /// Each name that goes with `platforms`, once, parents first.
    pub(crate) fn parts_for<'a>(&'a self, platforms: &'a Platforms) -> impl Iterator<Item = &'a Part> {
        once_each(self.parts.iter().filter(|part| part.is_for(platforms)))
    }

    /// Also has the missing parts of signatures and attestations, which no platform needs in order to be whole.
    pub(crate) fn missing_for<'a>(&'a self, platforms: &'a Platforms) -> impl Iterator<Item = &'a Part> {
        once_each(self.parts.iter().filter(|part| part.is_for(platforms) && part.is_missing()))
    }

    /// What is there for `platforms`, without the remains of those that are not whole.
    pub(crate) fn whole_parts<'a>(&'a self, platforms: &'a Platforms) -> impl Iterator<Item = &'a Part> {
        let broken: HashSet<&Platform> = self.gaps().filter_map(|gap| gap.platform.as_ref()).collect();
        let is_sound = move |part: &&Part| part.platform.as_ref().is_none_or(|own| !broken.contains(own));
        once_each(self.parts.iter().filter(|part| part.content.is_some() && part.is_for(platforms)).filter(is_sound))
    }

    /// The bytes of all that is there, with each blob counted once.
    pub(crate) fn total_size(&self) -> u64 {
        let mut seen = HashSet::new();
        let contents = self.parts.iter().filter_map(|part| part.content);
        contents.filter(|content| seen.insert(content.digest)).map(|content| content.size).fold(0, u64::saturating_add)
    }
}

fn once_each<'a>(parts: impl Iterator<Item = &'a Part>) -> impl Iterator<Item = &'a Part> {
    let mut seen = HashSet::new();
    parts.filter(move |part| seen.insert(&part.name))
}

/// Gives an index's manifests the platforms that it `states`. A node takes the first manifest for its own.
fn by_platform(manifests: Vec<Part>, states: &[(Digest, Platform)]) -> Vec<Part> {
    if !states.iter().any(|(_, platform)| platform.is_real()) {
        return manifests;
    }
    let mut unstated: indexmap::IndexMap<_, _> = manifests.iter().map(|part| (part.name.digest(), part)).collect();
    let listed = unstated.clone();
    let mut taken = HashSet::new();
    let mut parts = Vec::new();
    for (digest, platform) in states {
        let Some(&manifest) = listed.get(&Some(*digest)) else { continue };
        unstated.swap_remove(&Some(*digest));
        let role = if platform.is_real() && taken.insert(platform) { Role::Needed } else { Role::Spare };
        parts.push(Part { role, platform: Some(platform.clone()), ..manifest.clone() });
    }
    parts.extend(unstated.into_values().map(|manifest| Part { role: Role::Spare, ..manifest.clone() }));
    parts
}
