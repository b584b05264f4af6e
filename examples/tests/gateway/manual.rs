//! The manual lists every key of the settings file.

use crate::config::start;

const PAGE: &str = include_str!("../../../docs/settings.md");

/// The keys that `table` takes, if it is a table: the error for an unknown key lists them.
async fn keys_of(table: &str) -> Vec<String> {
    for header in [format!("[{table}]"), format!("[[{table}]]")] {
        let header = if table.is_empty() { "" } else { &header };
        let error = start(&format!("{header}\nunknown = 0"), "").await.err();
        if let Some((_, keys)) = error
            .unwrap()
            .to_string()
            .split_once("field `unknown`, expected")
        {
            let keys = keys.split(" in `").next().unwrap().split('`');
            return keys.skip(1).step_by(2).map(Into::into).collect();
        }
    }
    Vec::new()
}

#[tokio::test]
async fn every_settings_key_is_in_the_manual() {
    let mut unchecked = keys_of("").await;
    unchecked.retain(|key| key != "prices");
    unchecked.extend(["prices.MODEL".into(), "gateway".into()]);
    let mut keys = Vec::new();
    while let Some(key) = unchecked.pop() {
        // An upstream's routes and timers are described with the file's own.
        let is_nested = key.starts_with("gateway.upstreams.");
        match keys_of(&key).await {
            inner if inner.is_empty() || is_nested => keys.push(key),
            inner => unchecked.extend(inner.iter().map(|inner| format!("{key}.{inner}"))),
        }
    }
    for known in ["limits.waiting", "routes.url", "gateway.upstreams.url"] {
        assert!(keys.iter().any(|key| key == known), "{keys:?}");
    }
    keys.retain(|key| !PAGE.contains(&format!("`{key}`")));
    assert!(keys.is_empty(), "docs/settings.md lacks {keys:?}");
}
