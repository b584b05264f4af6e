//! Ours beside its peer, interleaved in one process: `GROUP/CELL  OURS_NS  PEER_NS  RATIO`.
//!
//! - `cargo bench --bench ratios -- FILTER` runs the cells whose names contain `FILTER`.
//! - `cargo bench --bench ratios -- FILTER SIDE ROUNDS` runs one side of them and prints nothing,
//!   for a profiler. `SIDE` is `ours`, `bare`, `sse-core`, `sse-stream` or `tower-resilience`.

mod call;
mod decode;
mod peers;
mod stack;

use std::process::ExitCode;

use benches::timing::{Side, interleaved};
use benches::wire::Shape;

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

type Build = fn() -> Cell;

const CELLS: [(&str, Build); 9] = [
    ("decode/anthropic-event", || {
        decode::cell(Shape::Anthropic, None)
    }),
    ("decode/chat-event", || decode::cell(Shape::Chat, None)),
    ("decode/anthropic-16k", || {
        decode::cell(Shape::Anthropic, Some(16 << 10))
    }),
    ("decode/chat-16k", || {
        decode::cell(Shape::Chat, Some(16 << 10))
    }),
    ("decode-tiny/anthropic", || {
        decode::cell(Shape::Anthropic, Some(7))
    }),
    ("decode-tiny/chat", || decode::cell(Shape::Chat, Some(7))),
    ("stack/anthropic", stack::anthropic),
    ("stack/chat", stack::chat),
    ("call/chat", call::cell),
];

fn run(args: &[String]) -> Option<()> {
    let filter = args.first().map_or("", String::as_str);
    let cells = CELLS.iter().filter(|(name, _)| name.contains(filter));
    for (name, build) in cells {
        match args {
            [] | [_] => {
                let (ours, peer) = build().measure();
                println!("{name}  {ours:.1}  {peer:.1}  {:.3}", ours / peer);
            }
            [_, side, rounds] => {
                let mut side = build().side(side)?;
                for _ in 0..rounds.parse::<usize>().ok()? {
                    side();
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
