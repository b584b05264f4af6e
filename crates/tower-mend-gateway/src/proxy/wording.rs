//! The layers' messages name Rust setters. The program's operator has flags and a file instead.

use std::sync::LazyLock;

use clap::{Command, CommandFactory};
use tower_mend::Config;

use crate::Options;

/// `message` with each setter replaced by its flag or its key. A clause that names any other Rust
/// item is left out, since the reader could do nothing with it.
pub(super) fn with_flags(message: &str) -> String {
    let reworded = |clause: &str| {
        let pieces = clause.split('`').enumerate();
        let pieces = pieces.map(|(place, piece)| match place % 2 {
            0 => Some(piece.to_owned()),
            _ if is_rust_item(piece) => setting_for(piece),
            _ => Some(format!("`{piece}`")),
        });
        pieces.collect::<Option<String>>()
    };
    Vec::from_iter(message.split("; ").filter_map(reworded)).join("; ")
}

fn is_rust_item(name: &str) -> bool {
    matches!(name.as_bytes(), [b'A'..=b'Z', b'a'..=b'z', ..]) && !name.contains(['-', ' '])
}

fn setting_for(item: &str) -> Option<String> {
    static PROGRAM: LazyLock<Command> = LazyLock::new(Options::command);
    let (owner, setter) = item.split_once("::")?;
    let table = match owner {
        "Limits" => "limits".to_owned(),
        "Route" => return Some(format!("the route's `{setter}`")),
        "WatchdogLayer" => "timers".to_owned(),
        layer => layer.strip_suffix("Layer")?.to_ascii_lowercase(),
    };
    // These two tables have settings of several layers.
    let tables = [&*table, "output", "queue"];
    let table = tables.into_iter().find(|table| has_key(table, setter))?;
    let names = [format!("{table}-{setter}"), setter.to_owned()].map(|it| it.replace('_', "-"));
    let is_flag = |name: &String| {
        PROGRAM
            .get_arguments()
            .any(|it| it.get_long() == Some(name))
    };
    Some(match names.into_iter().find(is_flag) {
        Some(flag) => format!("`--{flag}`"),
        None => format!("`{table}.{setter}` in the `--config` file"),
    })
}

/// Whether the settings file takes this key. A value of the wrong type gives another error.
fn has_key(table: &str, key: &str) -> bool {
    let parsed = toml::from_str::<Config>(&format!("{table}.{key} = 1"));
    !parsed.is_err_and(|error| error.message().starts_with("unknown field"))
}

#[cfg(test)]
mod tests {
    use super::with_flags;

    #[test]
    fn setters_become_flags_or_keys_and_other_items_are_left_out() {
        for (ours, theirs) in [
            ("raise `WatchdogLayer::idle`", "raise `--idle`"),
            (
                "not taken (`FallbackLayer::on`)",
                "not taken (`--fallback-on`)",
            ),
            (
                "`Limits::waiting`",
                "`limits.waiting` in the `--config` file",
            ),
            (
                "`WatchdogLayer::loop_bytes`",
                "`output.loop_bytes` in the `--config` file",
            ),
            ("no; set `ClassifyLayer::dialect`", "no"),
            ("no; `Failure::message` has the details", "no"),
            (
                "it is `gzip`; put it beneath `ClassifyLayer`",
                "it is `gzip`",
            ),
            ("set `SSL_CERT_FILE`", "set `SSL_CERT_FILE`"),
        ] {
            assert_eq!(with_flags(ours), theirs);
        }
    }
}
