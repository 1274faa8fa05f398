//! Finds the line and field of an error in a policy's text.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::policy::document::Policy;
use crate::policy::error::{Fault, PolicyError};

impl Policy {
    pub(crate) fn locate(&self, Fault { mut path, message }: Fault) -> PolicyError {
        path.reverse();
        let line = self.text.as_deref().and_then(|text| {
            let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
            let (mut value, mut offset) = (&root, None);
            for step in &path {
                let Some((_, start, inner)) =
                    children(value).into_iter().find(|(name, ..)| name == step)
                else {
                    break;
                };
                (value, offset) = (inner.get_ref(), Some(start));
            }
            offset.map(|offset| line_at(text, offset))
        });
        PolicyError {
            line,
            field: (!path.is_empty()).then(|| path.join(".")),
            message,
        }
    }
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1
}

/// Each key or index inside `value`, with the offset at which it starts.
fn children<'v, 'i>(value: &'v DeValue<'i>) -> Vec<(String, usize, &'v Spanned<DeValue<'i>>)> {
    match value {
        DeValue::Table(table) => table
            .iter()
            .map(|(key, value)| (key.get_ref().to_string(), key.span().start, value))
            .collect(),
        DeValue::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item.span().start, item))
            .collect(),
        _ => Vec::new(),
    }
}

pub(crate) fn field_at(value: &DeValue<'_>, offset: usize) -> Option<String> {
    children(value)
        .into_iter()
        .find_map(
            |(name, start, inner)| match field_at(inner.get_ref(), offset) {
                Some(rest) if start != offset || value.is_array() => Some(format!("{name}.{rest}")),
                _ => (start == offset || inner.span().contains(&offset)).then_some(name),
            },
        )
}
