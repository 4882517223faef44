//! A YAML document as it is spelled: no scalar is taken for a number or a boolean.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError};

use crate::model::text;

/// The schemas in custom resource definitions nest far deeper than any configuration.
const DEEPEST: usize = 128;
/// Both count each use of an alias anew, so that a small document cannot expand into a large one.
const MOST_NODES: usize = 100_000;
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    /// A scalar without quotes, whose type depends on who reads it.
    Plain(Rc<str>),
    Quoted(Rc<str>),
    Sequence(Rc<[Node]>),
    Mapping(Rc<[(Node, Node)]>),
    Tagged(Rc<Tagged>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tagged {
    pub(crate) tag: String,
    pub(crate) value: Node,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TreeError {
    /// The parser's words can repeat a part of the text.
    #[error("{}", text::one_line(&.0.to_string(), 200))]
    Syntax(#[from] ScanError),
    #[error("it is nested deeper than the limit of {DEEPEST}")]
    TooDeep,
    #[error("its aliases nest deeper than the limit of {DEEPEST}")]
    AliasesTooDeep,
    #[error("it expands past the limit of {MOST_NODES} values or 8 MiB")]
    TooLarge,
    #[error("an anchor contains itself")]
    Circular,
}

/// What a part of a document counts for against the limits.
#[derive(Clone, Copy, Default)]
struct Cost {
    nodes: usize,
    bytes: usize,
}

struct Anchored {
    node: Node,
    cost: Cost,
}

struct Reader<I> {
    events: I,
    anchors: HashMap<usize, Anchored>,
    spent: Cost,
}

/// `None` if there is no document. What follows the first is not read.
pub(crate) fn first_document(text: &str) -> Result<Option<Node>, TreeError> {
    let events = Parser::new_from_str(text).map(|event| event.map(|(event, _)| event));
    let mut reader = Reader { events, anchors: HashMap::new(), spent: Cost::default() };
    let root = reader.node(0)?;
    // Text that is left over in the same document is an error.
    reader.node(0)?;
    Ok(root)
}

impl<'a, I: Iterator<Item = Result<Event<'a>, ScanError>>> Reader<I> {
    /// `None` at the end of a sequence, mapping or document.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, TreeError> {
        if depth > DEEPEST {
            return Err(TreeError::TooDeep);
        }
        let before = self.spent;
        let (mut node, anchor, tag) = loop {
            match self.events.next().transpose()? {
                Some(Event::Scalar { value, style, anchor_id, tag, .. }) => {
                    self.spend(Cost { nodes: 1, bytes: value.len() })?;
                    let scalar = if matches!(style, ScalarStyle::Plain { .. }) { Node::Plain } else { Node::Quoted };
                    break (scalar(value.into()), anchor_id, tag);
                }
                Some(Event::SequenceStart { anchor_id, tag, .. }) => {
                    break (Node::Sequence(self.children(depth)?.into()), anchor_id, tag);
                }
                Some(Event::MappingStart { anchor_id, tag, .. }) => {
                    let children = self.children(depth)?;
                    let pairs = children.as_chunks().0.iter().cloned().map(<(Node, Node)>::from);
                    break (Node::Mapping(pairs.collect()), anchor_id, tag);
                }
                Some(Event::Alias { anchor_id, .. }) => return self.alias(anchor_id, depth).map(Some),
                None | Some(Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::DocumentEnd { .. }) => {
                    return Ok(None);
                }
                Some(_) => {}
            }
        };
        if let Some(tag) = tag {
            let tag = tag.to_string();
            self.spend(Cost { nodes: 0, bytes: tag.len() })?;
            node = Node::Tagged(Rc::new(Tagged { tag, value: node }));
        }
        if anchor != 0 {
            let cost = Cost { nodes: self.spent.nodes - before.nodes, bytes: self.spent.bytes - before.bytes };
            self.anchors.insert(anchor, Anchored { node: node.clone(), cost });
        }
        Ok(Some(node))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Node, TreeError> {
        let anchored = self.anchors.get(&anchor).ok_or(TreeError::Circular)?;
        if depth + anchored.node.height() > DEEPEST {
            return Err(TreeError::AliasesTooDeep);
        }
        let node = anchored.node.clone();
        self.spend(anchored.cost)?;
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, TreeError> {
        self.spend(Cost { nodes: 1, bytes: 0 })?;
        let mut children = Vec::new();
        while let Some(child) = self.node(depth + 1)? {
            children.push(child);
        }
        Ok(children)
    }

    fn spend(&mut self, cost: Cost) -> Result<(), TreeError> {
        self.spent.nodes += cost.nodes;
        self.spent.bytes += cost.bytes;
        if self.spent.nodes > MOST_NODES || self.spent.bytes > MOST_BYTES {
            return Err(TreeError::TooLarge);
        }
        Ok(())
    }
}

impl Node {
    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Plain(text) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    fn height(&self) -> usize {
        match self {
            Self::Plain(_) | Self::Quoted(_) => 0,
            Self::Sequence(items) => 1 + items.iter().map(Self::height).max().unwrap_or(0),
            Self::Mapping(pairs) => {
                1 + pairs.iter().map(|(key, value)| key.height().max(value.height())).max().unwrap_or(0)
            }
            Self::Tagged(tagged) => tagged.value.height(),
        }
    }
}
