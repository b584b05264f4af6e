//! Translation's work is counted, since a test that is timed proves little.

mod growth;

use super::{Target, translate};
use crate::Dialect;
use crate::fit::Drops;
use crate::json::STEPS;

#[test]
fn the_work_grows_linearly_with_any_part_of_a_request() {
    let dialects: Vec<_> = Dialect::all().collect();
    let mut translated = 0;
    for seed in 0..600 {
        let (from, to) = (dialects[seed % 4], dialects[(seed + 1 + seed / 4 % 3) % 4]);
        let [small, large] = [32, 256].map(|scale| {
            let body = growth::request(&format!("{from:?}"), seed as u64, scale);
            STEPS.set(0);
            let result = translate(&body, from, &Target::new(to, "m"), &mut Drops::new(&[]));
            translated += usize::from(result.is_ok());
            STEPS.get()
        });
        // No part has grown more than eightfold, so quadratic work would be about 64 times as much.
        assert!(
            0 < large && large <= 10 * small,
            "seed {seed}: {small} steps, then {large}"
        );
    }
    assert!(translated > 600, "{translated}");
}
