//! Keys in files. No error here shows a key, or a path, which could be a key that was misplaced.

use std::io;
use std::path::Path;

use super::ConfigError;
use super::values::read_text;
use crate::ApiKey;

/// The keys in the environment `variables`, and then those in `file`.
pub(super) fn keys(variables: &[String], file: Option<&Path>) -> Result<Vec<ApiKey>, ConfigError> {
    let in_file = file.map(read).transpose();
    let in_file = in_file.map_err(|error| ConfigError(format!("the key file: {error}")))?;
    let in_variables = variables.iter().map(ApiKey::env);
    Ok(in_variables.chain(in_file.into_iter().flatten()).collect())
}

fn read(path: &Path) -> io::Result<Vec<ApiKey>> {
    let text = read_text(path)?;
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        match line.trim() {
            line if line.is_empty() || line.starts_with('#') => {}
            key if is_one_key(key) => keys.push(key.into()),
            _ => {
                return Err(io::Error::other(format!(
                    "line {number} must be a key alone"
                )));
            }
        }
    }
    match keys.is_empty() {
        true => Err(io::Error::other("it holds no key")),
        false => Ok(keys),
    }
}

/// A key has `=` only as padding at its end. Anywhere else, the line is likely `NAME=KEY`.
fn is_one_key(line: &str) -> bool {
    let is_part_of_key = |byte: u8| byte.is_ascii_graphic() && !b"=\"'".contains(&byte);
    line.trim_end_matches('=').bytes().all(is_part_of_key)
}
