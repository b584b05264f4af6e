//! `--route` and `--fallback`, which make one list in the order in which they were given.

use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::de::ValueDeserializer;
use tower_mend::config::RouteConfig;

const FORM: &str = "url=URL,model=M,dialect=D,key-env=VAR";

#[derive(Clone)]
pub(super) struct RouteFlags(pub(super) Vec<RouteConfig>);

impl Args for RouteFlags {
    fn augment_args(command: Command) -> Command {
        let repeatable = |name| {
            Arg::new(name)
                .long(name)
                .action(ArgAction::Append)
                .value_parser(NonEmptyStringValueParser::new())
        };
        let route = "A route to fall back to; repeatable, and each part is optional. \
                     URL is the API's base with its version, such as https://HOST/v1. \
                     D is anthropic, chat, responses or gemini. Any other key of the file's \
                     routes is a part too, such as output-limit=4096 or headers.NAME=VALUE";
        let fallback = "Short for --route model=MODEL";
        command
            .arg(repeatable("route").value_name(FORM).help(route))
            .arg(repeatable("fallback").value_name("MODEL").help(fallback))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RouteFlags {
    /// Routes are parsed here because clap's own error would quote the value, key and all.
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = |name| {
            let places = matches.indices_of(name).into_iter().flatten();
            places.zip(matches.get_many::<String>(name).into_iter().flatten())
        };
        let mut routes = Vec::new();
        for (number, (place, text)) in (1..).zip(given("route")) {
            let route = parse_route(text).map_err(|problem| {
                let message = format!("--route number {number}: {problem}");
                Error::raw(ErrorKind::ValueValidation, message)
            })?;
            routes.push((place, route));
        }
        for (place, model) in given("fallback") {
            let mut route = RouteConfig::default();
            route.model = Some(model.clone());
            routes.push((place, route));
        }
        routes.sort_by_key(|(place, _)| *place);
        Ok(Self(routes.into_iter().map(|(_, route)| route).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

/// Each part is a key of the file's routes, so the two always take the same.
fn parse_route(text: &str) -> Result<RouteConfig, String> {
    let mut route = Map::new();
    for part in parts(text).filter(|part| !part.trim().is_empty()) {
        let (name, value) = part.split_once('=').unwrap_or((part, ""));
        let (name, value) = (name.trim(), value.trim());
        let (key, inner) = name.split_once('.').unzip();
        let key = key.unwrap_or(name);
        // A key that was given in place of a part must not be shown.
        let is_word = |byte: u8| byte.is_ascii_lowercase() || b"-_".contains(&byte);
        if key.len() > 24 || !key.bytes().all(is_word) {
            return Err(format!("expected parts of {FORM}"));
        }
        let field = key.replace('-', "_");
        let is_unknown = |error: String| error.starts_with("unknown field");
        if read(&field, &Value::Null).is_err_and(is_unknown) {
            return Err(format!("`{key}` is not one of the parts of {FORM}"));
        }
        if value.is_empty() {
            return Err(format!("`{key}` needs a value"));
        }
        let value = match inner {
            Some(inner) => typed(&field, value, |value| json!({ inner: value })),
            None => typed(&field, value, |value| value),
        };
        let value = value.map_err(|why| format!("`{key}`: {why}"))?;
        let value = joined(route.remove(&field), value);
        read(&field, &value).map_err(|_| format!("`{key}` is given twice"))?;
        route.insert(field, value);
    }
    serde_json::from_value(route.into()).map_err(|_| format!("expected parts of {FORM}"))
}

/// Splits at each comma that is not inside brackets.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |character| {
        match character {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0
    })
}

/// Reads `text` as TOML if `field` takes that, and otherwise as a string that needs no quotes.
fn typed(field: &str, text: &str, place: impl Fn(Value) -> Value) -> Result<Value, String> {
    let toml = ValueDeserializer::parse(text).and_then(Value::deserialize);
    let toml = toml
        .ok()
        .map(&place)
        .filter(|value| read(field, value).is_ok());
    let value = toml.unwrap_or_else(|| place(text.into()));
    read(field, &value).map_err(|error| error.replace(&format!(" {text:?}"), ""))?;
    Ok(value)
}

fn read(field: &str, value: &Value) -> Result<RouteConfig, String> {
    serde_json::from_value(json!({ field: value })).map_err(|error| error.to_string())
}

/// A part that is repeated adds to a table or makes a list.
fn joined(earlier: Option<Value>, value: Value) -> Value {
    match (earlier, value) {
        (None, value) => value,
        (Some(Value::Object(table)), Value::Object(more)) => {
            Value::Object(table.into_iter().chain(more).collect())
        }
        (Some(Value::Array(list)), value) => list.into_iter().chain([value]).collect(),
        (Some(first), value) => json!([first, value]),
    }
}
