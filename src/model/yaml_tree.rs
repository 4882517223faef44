//! A YAML document as it is spelled: no scalar is taken for a number or a boolean.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::text;

const DEEPEST: usize = 32;
/// Both count each use of an alias anew, so that a small document cannot expand into a large one.
const MOST_NODES: usize = 100_000;
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    /// A scalar without quotes, whose type depends on who reads it.
    Plain(Rc<str>),
    Quoted(Rc<str>),
    Sequence(Rc<[Node]>),
    Mapping(Rc<[(Node, Node)]>),
    Tagged(Rc<(String, Node)>),
}

struct Reader<I> {
    events: I,
    /// Each with the nodes and bytes that it counts for.
    anchors: HashMap<usize, (Node, usize, usize)>,
    nodes: usize,
    bytes: usize,
}

/// `None` if there is no document. What follows the first is not read.
pub(super) fn first_document(text: &str) -> Result<Option<Node>, String> {
    let events = Parser::new_from_str(text)
        .map(|event| event.map(|(event, _)| event).map_err(|error| text::one_line(&error.to_string(), 200)));
    let mut reader = Reader { events, anchors: HashMap::new(), nodes: 0, bytes: 0 };
    let root = reader.node(0)?;
    // Text that is left over in the same document is an error.
    reader.node(0).map(|_| root)
}

impl<'a, I: Iterator<Item = Result<Event<'a>, String>>> Reader<I> {
    /// `None` at the end of a sequence, mapping or document.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, String> {
        if depth > DEEPEST {
            return Err(format!("it is nested deeper than the limit of {DEEPEST}"));
        }
        let (nodes_before, bytes_before) = (self.nodes, self.bytes);
        let (mut node, anchor, tag) = loop {
            match self.events.next().transpose()? {
                Some(Event::Scalar { value, style, anchor_id, tag, .. }) => {
                    self.count(1, value.len())?;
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
                Some(Event::Alias { anchor_id, .. }) => {
                    let (node, nodes, bytes) = self.anchors.get(&anchor_id).ok_or("an anchor contains itself")?.clone();
                    if depth + node.height() > DEEPEST {
                        return Err(format!("its aliases nest deeper than the limit of {DEEPEST}"));
                    }
                    return self.count(nodes, bytes).map(|()| Some(node));
                }
                None | Some(Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::DocumentEnd { .. }) => {
                    return Ok(None);
                }
                Some(_) => {}
            }
        };
        if let Some(tag) = tag {
            let tag = tag.to_string();
            self.count(0, tag.len())?;
            node = Node::Tagged(Rc::new((tag, node)));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - nodes_before, self.bytes - bytes_before));
        }
        Ok(Some(node))
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        self.count(1, 0)?;
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn count(&mut self, nodes: usize, bytes: usize) -> Result<(), String> {
        (self.nodes, self.bytes) = (self.nodes + nodes, self.bytes + bytes);
        if self.nodes > MOST_NODES || self.bytes > MOST_BYTES {
            return Err(format!("it expands past the limit of {MOST_NODES} values or 8 MiB"));
        }
        Ok(())
    }
}

impl Node {
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Plain(text) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }

    fn height(&self) -> usize {
        match self {
            Self::Plain(_) | Self::Quoted(_) => 0,
            Self::Sequence(items) => 1 + items.iter().map(Self::height).max().unwrap_or(0),
            Self::Mapping(pairs) => {
                1 + pairs.iter().map(|(key, value)| key.height().max(value.height())).max().unwrap_or(0)
            }
            Self::Tagged(tagged) => tagged.1.height(),
        }
    }
}
