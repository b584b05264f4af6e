//! The settings file: the library's `Config`, and a `[gateway]` table.

use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, Deserializer, Error, ValueDeserializer};
use tower_mend::Config;
use tower_mend::config::values::read_text;

use super::GatewayTable;

pub(super) fn read(path: &Path) -> Result<(GatewayTable, Config), String> {
    let name = path.display();
    let text = read_text(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    parse(&text).map_err(|error| format!("{name}{}", explain(error, &text)))
}

/// The two are split by hand, since serde's `flatten` would let unknown keys pass and lose the
/// places of errors.
fn parse(text: &str) -> Result<(GatewayTable, Config), Error> {
    let mut file = DeTable::parse(text)?;
    let gateway = match file.get_mut().remove("gateway") {
        Some(table) => GatewayTable::deserialize(ValueDeserializer::from(table))?,
        None => GatewayTable::default(),
    };
    Ok((gateway, Config::deserialize(Deserializer::from(file))?))
}

/// Gives the place and the problem, but neither the line nor a string in it, which may be a key.
fn explain(mut error: Error, text: &str) -> String {
    error.set_input(None);
    let mut problem = error.to_string().trim().replace('\n', " ");
    let Some(span) = error.span() else {
        return format!(": {problem}");
    };
    let before = text.get(..span.start).unwrap_or_default();
    let is_value = before.trim_end().ends_with(['=', '[', ',']);
    let value = text.get(span).filter(|_| is_value);
    let value =
        value.and_then(|value| String::deserialize(ValueDeserializer::parse(value).ok()?).ok());
    if let Some(value) = value {
        problem = problem
            .replace(&format!(" {value:?},"), ",")
            .replace(&format!(" `{value}`,"), ",");
    }
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    format!(":{line}:{column}: {problem}")
}
