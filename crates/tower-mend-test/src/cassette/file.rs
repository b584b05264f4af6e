//! Reading and writing the file. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, ValidExchange};
use super::{Error, ErrorKind};

const VERSION: u64 = 1;
const NOT_RECORDED: &str = "no such file; record it, and call `save`";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents<E> {
    version: u64,
    exchanges: Vec<E>,
}

#[derive(Deserialize)]
#[serde(expecting = "a cassette")]
struct Versioned {
    version: u64,
}

/// The exchanges, and the file's size.
pub(super) fn read(path: &Path, limit: usize) -> Result<(Vec<Exchange>, usize), Error> {
    let mut bytes = Vec::new();
    let one_too_many = (limit as u64).saturating_add(1);
    File::open(path)
        .and_then(|file| file.take(one_too_many).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::new(ErrorKind::NotFound, path, NOT_RECORDED),
            _ => Error::new(ErrorKind::Io, path, error),
        })?;
    if bytes.len() > limit {
        return Err(Error::too_large(path, limit));
    }

    let text = std::str::from_utf8(&bytes).map_err(|error| {
        let lines = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n');
        let problem = format!("not UTF-8 at line {}", lines.count());
        Error::new(ErrorKind::Damaged, path, problem)
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let damaged = |error| Error::new(ErrorKind::Damaged, path, error);
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    if version != VERSION {
        let problem =
            format!("format version {version} is unknown to this release; upgrade tower-mend-test");
        return Err(Error::new(ErrorKind::Version, path, problem));
    }
    let contents: Contents<ValidExchange> = serde_json::from_str(text).map_err(damaged)?;
    let exchanges = contents.exchanges.into_iter().map(|valid| valid.0);
    Ok((exchanges.collect(), bytes.len()))
}

pub(super) fn write(path: &Path, exchanges: Vec<Exchange>, limit: usize) -> Result<(), Error> {
    let mut bytes = serde_json::to_vec_pretty(&Contents {
        version: VERSION,
        exchanges,
    })
    .map_err(|error| Error::new(ErrorKind::Io, path, error))?;
    bytes.push(b'\n');
    if bytes.len() > limit {
        return Err(Error::too_large(path, limit));
    }
    replace(path, &bytes).map_err(|error| Error::new(ErrorKind::Io, path, error))
}

/// A reader, or a crash, finds the old file or the new one, and never a part.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    let temporary = directory.join(format!(".cassette-{:016x}", rand::random::<u64>()));
    let mut file = File::create_new(&temporary)?;
    file.write_all(bytes)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, &path))
        .inspect_err(|_| _ = fs::remove_file(&temporary))
}
