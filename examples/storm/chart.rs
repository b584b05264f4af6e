//! One panel of requests over time for each strategy, all on the same axes.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tower::BoxError;

use crate::{Run, Second, Storm};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 880;
const ACCEPTED: RGBColor = RGBColor(0, 114, 178);
const REFUSED: RGBColor = RGBColor(240, 170, 90);
const INK: RGBColor = RGBColor(40, 40, 40);
/// Where bars start on the log scale, so that a single request shows.
const FLOOR: f64 = 0.7;

pub(crate) fn draw(storm: &Storm, runs: &[Run]) -> Result<String, BoxError> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (WIDTH as u32, 780)).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, rest) = page.split_vertically(76);
    let (panels, bottom) = rest.split_vertically(676);
    heading(&top, storm)?;
    for (area, run) in panels.split_evenly((runs.len(), 1)).iter().zip(runs) {
        panel(area, storm, run)?;
    }
    let centred = text(17).pos(Pos::new(HPos::Center, VPos::Top));
    bottom.draw_text("seconds", &centred, (WIDTH / 2, 2))?;
    page.present()?;
    drop((page, top, rest, panels, bottom));
    Ok(svg)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

fn heading(area: &Area<'_>, storm: &Storm) -> Result<(), BoxError> {
    let Storm { callers, limit, .. } = storm;
    let title = format!("{callers} callers at once, against a limit of {limit} requests a second");
    area.draw_text(&title, &text(24), (20, 16))?;
    area.draw_text("Requests in each second (log scale):", &text(17), (20, 50))?;
    for (x, colour, name) in [
        (300, ACCEPTED, "accepted"),
        (410, REFUSED, "refused with 429"),
    ] {
        area.draw(&Rectangle::new([(x, 49), (x + 14, 63)], colour.filled()))?;
        area.draw_text(name, &text(17), (x + 20, 50))?;
    }
    area.draw(&PathElement::new([(570, 56), (592, 56)], INK))?;
    area.draw_text("the limit", &text(17), (598, 50))?;
    Ok(())
}

fn panel(area: &Area<'_>, storm: &Storm, run: &Run) -> Result<(), BoxError> {
    let (callers, limit) = (f64::from(storm.callers), f64::from(storm.limit));
    let span = (callers / limit * 2.4).max(30.0);
    let time = run.time.as_secs_f64();
    let beyond = if time > span { " (off the chart)" } else { "" };
    let figures = format!("{} requests, done in {time:.0} s{beyond}", run.requests());
    let bold = ("sans-serif", 19, FontStyle::Bold).into_font().color(&INK);
    area.draw_text(run.name, &bold, (64, 10))?;
    let right = text(18).pos(Pos::new(HPos::Right, VPos::Top));
    area.draw_text(&figures, &right, (WIDTH - 24, 10))?;

    let mut chart = ChartBuilder::on(area)
        .margin_top(32)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..span, (FLOOR..callers.max(limit) * 1.2).log_scale())?;
    let whole = |value: &f64| format!("{value:.0}");
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(4)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .label_style(text(15))
        .draw()?;

    let bars = |height: fn(&Second) -> u32, colour: RGBColor| {
        let heights = run.seconds.iter().map(height).take(span as usize);
        let shown = (0_u32..).zip(heights).filter(|(_, height)| *height > 0);
        shown.map(move |(second, height)| {
            let (left, top) = (f64::from(second), f64::from(height));
            Rectangle::new([(left, FLOOR), (left + 1.0, top)], colour.filled())
        })
    };
    chart.draw_series(bars(|second| second.sent, REFUSED))?;
    chart.draw_series(bars(|second| second.accepted, ACCEPTED))?;
    chart.draw_series([PathElement::new([(0.0, limit), (span, limit)], INK)])?;
    Ok(())
}
