//! Builds a value from the YAML parser's events.

use std::collections::{HashMap, HashSet};

use coracle_json::{Map, Value};
use granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, Span};

use super::{Document, Error, MAX_DEPTH, Parsed, depth, note_duplicate, yaml_scalar};
use crate::Path;

/// The approximate number of bytes that anchors and aliases may copy in one text. It stops alias bombs.
const MAX_COPIED_BYTES: usize = 32 << 20;

pub(super) fn parse(text: &str) -> Result<Parsed, Error> {
    let mut reader = Reader::new(text);
    let value = reader.document()?.map(|document| document.value).unwrap_or_default();
    Ok(Parsed { value, duplicates: reader.duplicates })
}

pub(super) fn documents(text: &str) -> Result<Vec<Document>, (usize, Error)> {
    let mut reader = Reader::new(text);
    let mut documents = Vec::new();
    while let Some(document) = reader.document().map_err(|error| (reader.line, error))? {
        if let Some((line, path)) = reader.first_duplicate_line.zip(reader.duplicates.first()) {
            return Err((line, Error(format!("{path} is given twice"))));
        }
        documents.push(document);
    }
    Ok(documents)
}

struct Reader<'text> {
    events: Box<dyn Iterator<Item = Result<(Event<'text>, Span), ScanError>> + 'text>,
    /// The line of the last event or error.
    line: usize,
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
            events: Box::new(Parser::new_from_str_with_options(text, options)),
            line: 1,
            item_lines: Vec::new(),
            first_duplicate_line: None,
            anchors: HashMap::new(),
            copied: 0,
            duplicates: Vec::new(),
        }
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
                return Ok(Some(Document { line, item_lines: std::mem::take(&mut self.item_lines), value }));
            }
        }
    }

    fn next(&mut self) -> Result<Event<'text>, Error> {
        let event = self.events.next().ok_or_else(|| Error::new("the YAML ends early"))?;
        self.line = event.as_ref().map_or_else(|error| error.marker().line(), |(_, span)| span.start.line());
        event.map(|(event, _)| event).map_err(Error::new)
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
                let tag = tag.as_ref().map(|tag| tag.suffix());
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
