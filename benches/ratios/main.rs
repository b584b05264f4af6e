//! Ours beside its peer, interleaved in one process: `GROUP/CELL  OURS_NS  PEER_NS  RATIO`.
//!
//! - `cargo bench --bench ratios -- FILTER` runs the cells whose names contain `FILTER`.
//! - `cargo bench --bench ratios -- FILTER SIDE ROUNDS` runs one side of them and prints nothing,
//!   for a profiler. `SIDE` is `ours`, `bare`, or the name of a peer's crate.

mod call;
mod conversation;
mod decode;
mod peers;
mod request;
mod stack;
mod translate;

use std::process::ExitCode;

use benches::timing::{Side, interleaved};
use benches::wire::Shape::{self, Anthropic, Chat};

const ROUNDS: usize = 501;
/// Text events in a stream.
const EVENTS: usize = 2000;

/// One comparison.
struct Cell {
    ours: Side<'static>,
    /// The fastest of these counts.
    peers: Vec<(&'static str, Side<'static>)>,
    /// Work that is in every other side, and is subtracted from each.
    bare: Option<Side<'static>>,
    /// The events or calls in one round.
    units: usize,
}

impl Cell {
    /// Nanoseconds for each unit: ours, and the peer's.
    fn measure(self) -> (f64, f64) {
        let peers = 1..=self.peers.len();
        let mut sides = vec![self.ours];
        sides.extend(
            self.peers
                .into_iter()
                .map(|(_, side)| side)
                .chain(self.bare),
        );
        let times = interleaved(&mut sides, ROUNDS);
        let bare = times.get(peers.end() + 1).copied().unwrap_or(0.0);
        let peer = times[peers].iter().copied().fold(f64::INFINITY, f64::min);
        let units = self.units as f64;
        ((times[0] - bare) / units, (peer - bare) / units)
    }

    fn side(self, wanted: &str) -> Option<Side<'static>> {
        match wanted {
            "ours" => Some(self.ours),
            "bare" => self.bare,
            _ => self
                .peers
                .into_iter()
                .find_map(|(name, side)| (name == wanted).then_some(side)),
        }
    }
}

/// Gives the comparisons of one line. The one with the highest ratio is printed.
type Build = fn() -> Vec<Cell>;

const CELLS: [(&str, Build); 14] = [
    ("decode/anthropic-event", || decoding(Anthropic, None)),
    ("decode/chat-event", || decoding(Chat, None)),
    ("decode/anthropic-16k", || {
        decoding(Anthropic, Some(16 << 10))
    }),
    ("decode/chat-16k", || decoding(Chat, Some(16 << 10))),
    ("decode-tiny/anthropic", || decoding(Anthropic, Some(7))),
    ("decode-tiny/chat", || decoding(Chat, Some(7))),
    ("stack/anthropic", || vec![stack::anthropic()]),
    ("stack/chat", || vec![stack::chat()]),
    ("call/chat", || vec![call::unread()]),
    ("call/read", || vec![call::read()]),
    ("request/200k", || request::cells(200_000)),
    ("request/1m", || request::cells(1 << 20)),
    ("translate/event", || translate::cells(translate::event)),
    ("translate/request", || translate::cells(translate::request)),
];

fn decoding(shape: Shape, chunk_bytes: Option<usize>) -> Vec<Cell> {
    vec![decode::cell(shape, chunk_bytes)]
}

fn run(args: &[String]) -> Option<()> {
    let filter = args.first().map_or("", String::as_str);
    let cells = CELLS.iter().filter(|(name, _)| name.contains(filter));
    for (name, build) in cells {
        match args {
            [] | [_] => {
                let times = build().into_iter().map(Cell::measure);
                let (ours, peer) = times.max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))?;
                println!("{name}  {ours:.1}  {peer:.1}  {:.3}", ours / peer);
            }
            [_, side, rounds] => {
                for cell in build() {
                    let mut side = cell.side(side)?;
                    for _ in 0..rounds.parse::<usize>().ok()? {
                        side();
                    }
                }
            }
            _ => return None,
        }
    }
    Some(())
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .collect();
    if run(&args).is_none() {
        eprintln!("usage: ratios [FILTER [SIDE ROUNDS]], where SIDE is a side of each cell chosen");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
