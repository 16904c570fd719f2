//! From a plan's text to a `Plan`, with errors that say where.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Plan;
use crate::names;

/// What is wrong with a plan, and at which key, such as `configurations[1].affinity`.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{path}: {message}")]
pub struct PlanError {
    pub path: String,
    pub message: String,
}

impl PlanError {
    pub fn new(path: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { path: path.into(), message: message.to_string() }
    }

    /// The line of `text` that holds the key, or the nearest enclosing one that is written out.
    pub fn line(&self, text: &str) -> usize {
        let steps: Vec<_> = self.path.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
        let found = |depth| Seek(&steps[..depth]).deserialize(&mut serde_json::Deserializer::from_str(text)).err();
        (1..=steps.len()).rev().find_map(found).map_or(1, |stop| stop.line())
    }
}

/// A plan that is not even well formed.
#[derive(Debug, thiserror::Error)]
#[error("{line}:{column}: {message}")]
pub struct SyntaxError {
    line: usize,
    column: usize,
    message: String,
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        let mut reader = serde_json::Deserializer::from_str(text);
        let plan = serde_path_to_error::deserialize(&mut reader)
            .map_err(|error| SyntaxError::new(&error.path().to_string(), error.inner()))?;
        reader.end().map_err(|error| SyntaxError::new(".", &error))?;
        Ok(plan)
    }
}

impl SyntaxError {
    fn new(path: &str, error: &serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        let message = error.to_string();
        let message = names::with_suggestion(message.trim_end_matches(&format!(" at line {line} column {column}")));
        let message = match path {
            _ if !error.is_data() => format!("{message}; a plan is plain JSON, with no comments or trailing commas"),
            "." => message,
            path => format!("{path}: {message}"),
        };
        Self { line, column, message }
    }
}

/// Walks down a path and fails on arrival, since serde_json tells its position only in an error.
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        // This visitor takes no unit, so asking for one fails at the start of any value.
        if self.0.is_empty() { deserializer.deserialize_unit(self) } else { deserializer.deserialize_any(self) }
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (step, rest) = (self.0[0], &self.0[1..]);
        while let Some(key) = map.next_key::<String>()? {
            if key == step {
                map.next_value_seed(Seek(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (step, rest) = (self.0[0], &self.0[1..]);
        for _ in 0..step.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest))?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "{\n\"schema_version\": 1,\n\"configurations\": [\n{\"name\": \"a\"},\n{\"name\": \"b\",\n\
                        \"affinity\": [2, 1]}\n]\n}";

    #[test]
    fn a_key_is_found_on_its_line_and_a_missing_one_at_its_parent() {
        let line = |path: &str| PlanError::new(path, "").line(TEXT);
        assert_eq!(line("configurations[1].affinity"), 6);
        assert_eq!(line("configurations[0].command"), 4);
        assert_eq!(line("schema_version"), 2);
        assert_eq!(line("stages.baseline"), 1);
    }
}
