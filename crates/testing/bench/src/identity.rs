//! Parses only the start of an object or a watch event, as far as its name and resource version.
//!
//! One client thread receives hundreds of thousands of objects a second in the `get` and `watch` rows. Parsing each to
//! its end would make the client the bottleneck, and the figure would say nothing about the server.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};

/// The fields that say which object this is. One that the JSON does not have is `None`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Identity<'a> {
    /// The `type` of a watch event, such as `ADDED`.
    pub(crate) event_type: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
    pub(crate) resource_version: Option<&'a str>,
}

impl<'a> Identity<'a> {
    /// Parses an object as far as its name.
    pub(crate) fn of_object(json: &'a [u8]) -> serde_json::Result<Self> {
        Self::parse(json, Level::Object, |identity| identity.name.is_some())
    }

    /// Parses a watch event until it has given all three fields, or has ended.
    pub(crate) fn of_event(json: &'a [u8]) -> serde_json::Result<Self> {
        Self::parse(json, Level::Event, |identity| {
            identity.event_type.is_some() && identity.name.is_some() && identity.resource_version.is_some()
        })
    }

    fn parse(json: &'a [u8], level: Level, is_complete: fn(&Identity) -> bool) -> serde_json::Result<Self> {
        let mut identity = Self::default();
        let visitor = IdentityVisitor { identity: &mut identity, level, is_complete };
        match visitor.deserialize(&mut serde_json::Deserializer::from_slice(json)) {
            Err(error) if !is_complete(&identity) => Err(error),
            _ => Ok(identity),
        }
    }
}

/// Which JSON object the visitor is in.
#[derive(Clone, Copy)]
enum Level {
    Event,
    Object,
    Metadata,
}

struct IdentityVisitor<'v, 'a> {
    identity: &'v mut Identity<'a>,
    level: Level,
    is_complete: fn(&Identity) -> bool,
}

impl<'a> IdentityVisitor<'_, 'a> {
    fn descend(&mut self, level: Level) -> IdentityVisitor<'_, 'a> {
        IdentityVisitor { identity: self.identity, level, is_complete: self.is_complete }
    }
}

impl<'a> DeserializeSeed<'a> for IdentityVisitor<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'a> Visitor<'a> for IdentityVisitor<'_, 'a> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(key) = map.next_key::<&str>()? {
            match (self.level, key) {
                (Level::Event, "type") => self.identity.event_type = map.next_value()?,
                (Level::Event, "object") => map.next_value_seed(self.descend(Level::Object))?,
                (Level::Object, "metadata") => map.next_value_seed(self.descend(Level::Metadata))?,
                (Level::Metadata, "name") => self.identity.name = map.next_value()?,
                (Level::Metadata, "resourceVersion") => self.identity.resource_version = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
            if (self.is_complete)(self.identity) {
                // An error is serde's only way to stop early. `Identity::parse` discards it.
                return Err(M::Error::custom(""));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_count_only_at_their_own_level_and_in_any_order() {
        let event = br#"{"object": {"spec": {"name": "no"}, "type": "no",
            "metadata": {"labels": {"name": "no"}, "resourceVersion": "7", "name": "p-1"}}, "type": "ADDED"}"#;
        let expected = Identity { event_type: Some("ADDED"), name: Some("p-1"), resource_version: Some("7") };
        assert_eq!(Identity::of_event(event).unwrap(), expected);
    }

    #[test]
    fn parsing_stops_at_the_last_field_that_is_needed() {
        assert_eq!(Identity::of_object(br#"{"metadata":{"name":"p-1", not read"#).unwrap().name, Some("p-1"));
        assert!(Identity::of_object(br#"{"metadata":{ malformed "name":"p-1"}}"#).is_err());
    }

    #[test]
    fn a_bookmark_has_no_name() {
        let bookmark = Identity::of_event(br#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"7"}}}"#);
        assert_eq!(
            bookmark.unwrap(),
            Identity { event_type: Some("BOOKMARK"), name: None, resource_version: Some("7") }
        );
    }
}
