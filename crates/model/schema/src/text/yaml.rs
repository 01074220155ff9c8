//! Builds a value from the YAML parser's events.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use coracle_json::{Map, Value};
use granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span};

use super::yaml_dialect::{self, Rewrite};
use super::{Document, Error, MAX_DEPTH, Parsed, depth, note_duplicate, yaml_scalar};
use crate::Path;

/// The approximate number of bytes that anchors and aliases may copy in one text. It stops alias bombs.
const MAX_COPIED_BYTES: usize = 32 << 20;
/// How many bytes may be parsed again after rewrites. Each rewrite starts the text anew, which takes quadratic time.
const MAX_REPARSED_BYTES: usize = 64 << 20;

pub(super) fn parse(text: &str) -> Result<Parsed, Error> {
    let document = read(text, 1).map_err(|(_, error)| error)?.pop();
    let (value, duplicates) = document.map(|(first, _)| (first.value, first.duplicates)).unwrap_or_default();
    Ok(Parsed { value, duplicates })
}

pub(super) fn documents(text: &str) -> Result<Vec<Document>, (usize, Error)> {
    let check = |(document, duplicate_line): (Document, usize)| match document.duplicates.first() {
        Some(path) if is_two_objects(&document.duplicates) => {
            Err((duplicate_line, Error(format!("{path} is given twice: put a line of --- between two objects"))))
        }
        _ => Ok(document),
    };
    read(&yaml_dialect::normalize_separators(text), usize::MAX)?.into_iter().map(check).collect()
}

pub(super) fn is_two_objects(duplicates: &[String]) -> bool {
    ["kind", "metadata"].iter().all(|field| duplicates.iter().any(|path| path == field))
}

/// Reads up to `limit` documents, each with the line of its first repeated key.
fn read(text: &str, limit: usize) -> Result<Vec<(Document, usize)>, (usize, Error)> {
    let mut text = Cow::Borrowed(text);
    let mut reparsed_bytes = 0;
    loop {
        let mut reader = Reader::new(&text);
        let outcome = reader.documents(limit).map_err(|error| (reader.line, error));
        let rewrite = reader.rewrite.take().filter(|_| reparsed_bytes < MAX_REPARSED_BYTES);
        drop(reader);
        let Some(Rewrite { range, replacement }) = rewrite else { return outcome };
        reparsed_bytes += text.len();
        text.to_mut().replace_range(range, &replacement);
    }
}

struct Reader<'text> {
    text: &'text str,
    events: Box<dyn Iterator<Item = Result<(Event<'text>, Span), ScanError>> + 'text>,
    /// The line of the last event or error.
    line: usize,
    /// The change to the text that gets past the last error, if Kubernetes would not have stopped there.
    rewrite: Option<Rewrite>,
    item_lines: Vec<usize>,
    first_duplicate_line: Option<usize>,
    anchors: HashMap<usize, Value>,
    copied: usize,
    duplicates: Vec<String>,
}

impl<'text> Reader<'text> {
    fn new(text: &'text str) -> Self {
        let mut options = Options::default();
        options.set_emit_comments(false);
        Self {
            text,
            rewrite: None,
            events: Box::new(Parser::new_from_str_with_options(text, options)),
            line: 1,
            item_lines: Vec::new(),
            first_duplicate_line: None,
            anchors: HashMap::new(),
            copied: 0,
            duplicates: Vec::new(),
        }
    }

    fn documents(&mut self, limit: usize) -> Result<Vec<(Document, usize)>, Error> {
        let mut documents = Vec::new();
        while documents.len() < limit
            && let Some(document) = self.document()?
        {
            documents.push((document, self.first_duplicate_line.take().unwrap_or_default()));
        }
        Ok(documents)
    }

    /// Parses the next document that is not empty.
    fn document(&mut self) -> Result<Option<Document>, Error> {
        loop {
            let event = self.next()?;
            let line = self.line;
            if matches!(event, Event::StreamEnd { .. }) {
                return Ok(None);
            }
            let value = if event.is_node() { self.node(event, &Path::Root, MAX_DEPTH)? } else { Value::Null };
            if !value.is_null() {
                let item_lines = std::mem::take(&mut self.item_lines);
                return Ok(Some(Document {
                    line,
                    item_lines,
                    duplicates: std::mem::take(&mut self.duplicates),
                    value,
                }));
            }
        }
    }

    fn next(&mut self) -> Result<Event<'text>, Error> {
        let event = self.events.next().ok_or_else(|| Error::new("the YAML ends early"))?;
        self.line = event.as_ref().map_or_else(|error| error.marker().line(), |(_, span)| span.start.line());
        self.rewrite = match &event {
            Ok((event, span)) => yaml_dialect::rewrite_for_event(self.text, event, span),
            Err(error) => yaml_dialect::rewrite_for_error(self.text, error),
        };
        match event {
            Ok(_) if self.rewrite.is_some() => Err(Error::new("a value that ends with a colon needs quotes")),
            event => event.map(|(event, _)| event).map_err(Error::new),
        }
    }

    /// Parses the node that starts with `event`. `remaining_depth` limits further nesting.
    fn node(&mut self, event: Event, path: &Path, remaining_depth: usize) -> Result<Value, Error> {
        let inner_depth = || remaining_depth.checked_sub(1).ok_or_else(Error::too_deep);
        let value = match &event {
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(anchor_id).ok_or_else(|| Error::new("an anchor contains itself"))?;
                return if depth(value) > remaining_depth {
                    Err(Error::too_deep())
                } else {
                    copy(value, &mut self.copied)
                };
            }
            Event::Scalar { value, style, tag, .. } => {
                // Any tag but YAML's own makes a string.
                let tag = tag.as_ref().map(|tag| if tag.handle() == "!" { "str" } else { tag.suffix() });
                yaml_scalar::resolve(value, matches!(style, ScalarStyle::Plain { .. }), tag)?
            }
            Event::SequenceStart { .. } => self.sequence(path, inner_depth()?)?,
            Event::MappingStart { .. } => self.mapping(path, inner_depth()?)?,
            _ => return Err(Error(format!("{path}: expected a YAML value"))),
        };
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, copy(&value, &mut self.copied)?);
        }
        Ok(value)
    }

    fn sequence(&mut self, path: &Path, remaining_depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(items.into()),
                event => {
                    if matches!(path, Path::Field(Path::Root, "items")) {
                        self.item_lines.push(self.line);
                    }
                    items.push(self.node(event, &Path::Index(path, items.len()), remaining_depth)?);
                }
            }
        }
    }

    fn mapping(&mut self, path: &Path, remaining_depth: usize) -> Result<Value, Error> {
        let mut entries = Map::new();
        let mut inherited = HashSet::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(entries.into());
            }
            let line = self.line;
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.node(event, path, remaining_depth)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string().into(),
                _ => return Err(Error::new("a key must be a string, a number or a boolean")),
            };
            let event = self.next()?;
            let path = Path::Field(path, &key);
            let value = self.node(event, &path, remaining_depth)?;
            if merges {
                let merged = merge_sources(value)?;
                inherited.extend(merged.keys().cloned());
                entries.extend(merged);
                continue;
            }
            if entries.contains_key(&key) && !inherited.remove(&key) {
                self.first_duplicate_line.get_or_insert(line);
                note_duplicate(&mut self.duplicates, &path);
            }
            entries.insert(key, value);
        }
    }
}

/// Returns the entries that a `<<` merge key adds. If several maps have the same key, the first one wins.
fn merge_sources(value: Value) -> Result<Map, Error> {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    let mut merged = Map::new();
    for source in sources.into_iter().rev() {
        let Value::Object(entries) = source else { return Err(Error::new("<< takes a map or a list of maps")) };
        merged.extend(entries);
    }
    Ok(merged)
}

fn copy(value: &Value, copied: &mut usize) -> Result<Value, Error> {
    *copied += estimated_bytes(value);
    if *copied > MAX_COPIED_BYTES {
        return Err(Error::new("the document contains excessive aliasing"));
    }
    Ok(value.clone())
}

/// Estimates how many bytes of memory a copy of the value takes.
fn estimated_bytes(value: &Value) -> usize {
    const MAP_NODE: usize = 512;
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(estimated_bytes).sum(),
            Value::Object(entries) => {
                entries.iter().fold(MAP_NODE, |sum, (key, value)| sum + key.len() + estimated_bytes(value))
            }
            _ => 0,
        }
}
