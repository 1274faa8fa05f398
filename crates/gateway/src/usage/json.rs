//! A push scanner that picks a few values out of JSON of any size.
//!
//! Streaming parsers such as `actson` buffer each whole string, and fail on Python's `NaN`. This scanner buffers one
//! short token, and tracks only the nesting depth of the values that it skips.

use memchr::memchr2;

/// A member name longer than this matches no path, and a longer value is not read as a number.
const MAX_TOKEN_BYTES: usize = 1024;
/// The path segment that matches every item of an array.
pub const EACH_ITEM: &str = "[]";

type NodeId = usize;
/// An object at the top level, or in an array at the top level.
const DOCUMENT: NodeId = 0;
const LIST_OF_DOCUMENTS: NodeId = 1;

/// The paths to look for, as a tree. Each has tags, which say what its value means.
#[derive(Debug)]
pub struct Paths<Tag>(Vec<Node<Tag>>);

#[derive(Debug)]
struct Node<Tag> {
    tags: Vec<Tag>,
    members: Vec<(Box<[u8]>, NodeId)>,
    items: Option<NodeId>,
}

/// A JSON value that has been read to its end.
#[derive(Clone, Copy)]
pub enum Value<'t> {
    /// The start of a string, with its escape sequences not decoded.
    Text(&'t [u8]),
    /// A number, or a word such as `null`.
    Literal(&'t [u8]),
    Object,
    Array,
}

#[derive(Default)]
pub struct Scanner {
    /// The open objects and arrays that some path leads into.
    open: Vec<Container>,
    /// How many skipped objects and arrays are open inside the last container of `open`.
    skipped_depth: u64,
    token: Vec<u8>,
    state: State,
}

struct Container {
    node: NodeId,
    is_array: bool,
    /// Whether the next string is a member's name.
    awaits_name: bool,
    /// Where the next value is in the tree, if a path leads there.
    next: Option<NodeId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BetweenTokens,
    InText,
    AfterBackslash,
    InLiteral,
}

impl<Tag> Paths<Tag> {
    /// `document` is the tag of each whole object at the top level, or in an array there.
    pub fn new(document: Tag) -> Self {
        let mut paths = Self(vec![Node::empty(), Node::empty()]);
        paths.0[DOCUMENT].tags.push(document);
        paths.0[LIST_OF_DOCUMENTS].items = Some(DOCUMENT);
        paths
    }

    /// `path` has names and [`EACH_ITEM`], with dots between them.
    pub fn add(&mut self, path: &str, tag: Tag) {
        let mut id = DOCUMENT;
        for step in path.split('.') {
            let new = self.0.len();
            let node = &mut self.0[id];
            id = if step == EACH_ITEM {
                *node.items.get_or_insert(new)
            } else {
                node.member(step.as_bytes()).unwrap_or_else(|| {
                    node.members.push((step.as_bytes().into(), new));
                    new
                })
            };
            if id == new {
                self.0.push(Node::empty());
            }
        }
        self.0[id].tags.push(tag);
    }
}

impl<Tag> Node<Tag> {
    fn empty() -> Self {
        Self {
            tags: Vec::new(),
            members: Vec::new(),
            items: None,
        }
    }

    fn member(&self, name: &[u8]) -> Option<NodeId> {
        let found = self.members.iter().find(|(own, _)| **own == *name);
        found.map(|(_, id)| *id)
    }

    /// `token` is a name as it is written in JSON, without its quotes.
    fn member_written(&self, token: &[u8]) -> Option<NodeId> {
        if !token.contains(&b'\\') {
            return self.member(token);
        }
        let name: String = serde_json::from_slice(&[b"\"", token, b"\""].concat()).ok()?;
        self.member(name.as_bytes())
    }
}

impl Value<'_> {
    /// The value as a count, parsed by [`parse_count`]. The number may be in quotes.
    pub fn count(self) -> Option<u64> {
        match self {
            Self::Text(token) | Self::Literal(token) if token.len() <= MAX_TOKEN_BYTES => {
                parse_count(token)
            }
            _ => None,
        }
    }

    /// Whether the value is anything other than `null`, `false` or an empty string.
    pub fn is_something(self) -> bool {
        !matches!(self, Self::Text([]) | Self::Literal(b"null" | b"false"))
    }
}

/// Parses a count, rounding any fraction up. `None` for a negative number, `NaN` or `Infinity`.
pub fn parse_count(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim();
    text.parse().ok().or_else(|| {
        let number: f64 = text.parse().ok()?;
        (number.is_finite() && number >= 0.0).then(|| number.ceil() as u64)
    })
}

impl Scanner {
    /// Whether the scanner is outside every object, array and string.
    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.state == State::BetweenTokens
    }

    /// Discards the state of an unfinished document.
    pub fn reset(&mut self) {
        self.open.clear();
        self.skipped_depth = 0;
        self.state = State::BetweenTokens;
    }

    /// Scans `bytes`, and calls `found` for each value that matches one of `paths` and ends within these bytes.
    pub fn push<Tag: Copy>(
        &mut self,
        mut bytes: &[u8],
        paths: &Paths<Tag>,
        found: &mut impl FnMut(Tag, Value<'_>),
    ) {
        let found = &mut |node: Option<NodeId>, value: Value<'_>| {
            for tag in node.iter().flat_map(|id| &paths.0[*id].tags) {
                found(*tag, value);
            }
        };
        while let [first, rest @ ..] = bytes {
            bytes = match self.state {
                State::InText => self.read_text(bytes, paths, found),
                State::InLiteral => self.read_literal(bytes, found),
                State::AfterBackslash => {
                    self.keep(&[b'\\', *first]);
                    self.state = State::InText;
                    rest
                }
                State::BetweenTokens if self.skipped_depth > 0 => self.skip(bytes),
                State::BetweenTokens => {
                    self.read_punctuation(*first, paths, found);
                    rest
                }
            };
        }
    }

    /// Advances past the next quote or bracket, inside a value that no path leads into.
    fn skip<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        let is_structure = |byte: &u8| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']');
        let Some(place) = bytes.iter().position(is_structure) else {
            return &[];
        };
        match bytes[place] {
            b'"' => self.state = State::InText,
            b'{' | b'[' => self.skipped_depth += 1,
            _ => self.skipped_depth -= 1,
        }
        &bytes[place + 1..]
    }

    fn read_punctuation<Tag>(
        &mut self,
        byte: u8,
        paths: &Paths<Tag>,
        found: &mut impl FnMut(Option<NodeId>, Value<'_>),
    ) {
        match (byte, self.open.last_mut()) {
            (b'{', None) => self.enter(DOCUMENT, false, paths),
            (b'[', None) => self.enter(LIST_OF_DOCUMENTS, true, paths),
            (_, None) | (b' ' | b'\t' | b'\r' | b'\n', _) => {}
            (b'{' | b'[', Some(container)) => match container.next {
                Some(node) => self.enter(node, byte == b'[', paths),
                None => self.skipped_depth = 1,
            },
            (b'}' | b']', Some(container)) => {
                let value = if container.is_array {
                    Value::Array
                } else {
                    Value::Object
                };
                found(Some(container.node), value);
                self.open.pop();
            }
            (b':', Some(container)) => container.awaits_name = false,
            (b',', Some(container)) => container.awaits_name = !container.is_array,
            (b'"', _) => {
                self.token.clear();
                self.state = State::InText;
            }
            _ => {
                self.token.clear();
                self.token.push(byte);
                self.state = State::InLiteral;
            }
        }
    }

    fn enter<Tag>(&mut self, node: NodeId, is_array: bool, paths: &Paths<Tag>) {
        self.open.push(Container {
            node,
            is_array,
            awaits_name: !is_array,
            next: paths.0[node].items.filter(|_| is_array),
        });
    }

    fn read_text<'b, Tag>(
        &mut self,
        bytes: &'b [u8],
        paths: &Paths<Tag>,
        found: &mut impl FnMut(Option<NodeId>, Value<'_>),
    ) -> &'b [u8] {
        let end = memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
        self.keep(&bytes[..end]);
        match bytes.get(end) {
            None => return &[],
            Some(b'\\') => self.state = State::AfterBackslash,
            Some(_) => {
                self.state = State::BetweenTokens;
                match self.open.last_mut().filter(|_| self.skipped_depth == 0) {
                    Some(object) if object.awaits_name => {
                        object.next = paths.0[object.node].member_written(&self.token);
                    }
                    Some(container) => found(container.next, Value::Text(&self.token)),
                    None => {}
                }
            }
        }
        &bytes[end + 1..]
    }

    fn read_literal<'b>(
        &mut self,
        bytes: &'b [u8],
        found: &mut impl FnMut(Option<NodeId>, Value<'_>),
    ) -> &'b [u8] {
        let is_past_end = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte);
        let end = bytes.iter().position(is_past_end).unwrap_or(bytes.len());
        self.keep(&bytes[..end]);
        if end < bytes.len() {
            self.state = State::BetweenTokens;
            let node = self.open.last().and_then(|container| container.next);
            found(node, Value::Literal(&self.token));
        }
        &bytes[end..]
    }

    /// Appends to the token, up to one byte over the limit, so that an overlong token can be detected.
    fn keep(&mut self, bytes: &[u8]) {
        if self.skipped_depth == 0 {
            let room = MAX_TOKEN_BYTES + 1 - self.token.len();
            self.token
                .extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }
}
