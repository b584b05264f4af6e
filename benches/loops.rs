//! What loop detection adds to each event, on short and long streams.

use std::hint::black_box;

use benches::text;
use benches::timing::{measured, percentile};
use benches::wire::Shape;
use tower_mend_wire::Dialect;
use tower_mend_wire::answer::LoopDetector;
use tower_mend_wire::read::StreamReader;

const THRESHOLD: usize = 4096;
/// They are read over and over, so that they stay in the cache as new events are. Together they are
/// too long to be the span of a loop.
const EVENTS: usize = 2000;

fn main() {
    // The slowest text for the detector is one that keeps coming close to a loop.
    let near_loop = |at: usize| {
        if at.is_multiple_of(499) {
            format!("{at}")
        } else {
            "zero ".to_owned()
        }
    };
    let near_loop: Vec<_> = (0..EVENTS).map(near_loop).collect();
    let near_loop: Vec<_> = near_loop.iter().map(String::as_str).collect();
    for (name, pieces) in [("prose", text::words(EVENTS)), ("near a loop", near_loop)] {
        let mut reader = StreamReader::new(Dialect::Chat, Default::default());
        reader.push(Shape::Chat.stream(&pieces).events.concat().into());
        let events = std::iter::from_fn(|| reader.next_event().expect("a valid stream"));
        let events: Vec<_> = events.collect();
        for count in [EVENTS, EVENTS * 10] {
            let round = |_| {
                let mut detector = LoopDetector::new(THRESHOLD);
                let mut events = events.iter().cycle().take(count);
                let (loops, time) =
                    measured(|| events.any(|event| detector.push(black_box(event))));
                assert!(!loops);
                time
            };
            let median = percentile(&mut (0..101).map(round).collect::<Vec<_>>(), 50);
            let each = median.as_nanos() as f64 / count as f64;
            println!("{name}, {count} events: {each:.1} ns an event");
        }
    }
}
