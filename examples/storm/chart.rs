//! One panel of requests over time for each run, all on the same axes.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tower::BoxError;

use crate::batch::{self, Batch};
use crate::crowd::{Crowd, Run};
use crate::rig::Tally;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: i32 = 880;
const ACCEPTED: RGBColor = RGBColor(0, 114, 178);
const REFUSED: RGBColor = RGBColor(240, 170, 90);
const INK: RGBColor = RGBColor(40, 40, 40);
/// Where bars start on the log scale, so that a single request shows.
const FLOOR: f64 = 0.7;

pub(crate) fn draw_crowd(crowd: &Crowd, runs: &[Run]) -> Result<String, BoxError> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (WIDTH as u32, 780)).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, rest) = page.split_vertically(76);
    let (panels, bottom) = rest.split_vertically(676);
    let Crowd { callers, limit, .. } = crowd;
    let title = format!("{callers} callers at once, against a limit of {limit} requests a second");
    heading(&top, &title, "Requests in each second (log scale):")?;
    for (area, run) in panels.split_evenly((runs.len(), 1)).iter().zip(runs) {
        crowd_panel(area, crowd, run)?;
    }
    let centred = text(17).pos(Pos::new(HPos::Center, VPos::Top));
    bottom.draw_text("seconds", &centred, (WIDTH / 2, 2))?;
    page.present()?;
    drop((page, top, rest, panels, bottom));
    Ok(svg)
}

/// A row for each shape of limit, a column for each strategy, and `notes` beneath.
pub(crate) fn draw_batch(
    batch: &Batch,
    runs: &[batch::Run],
    notes: &[String],
) -> Result<String, BoxError> {
    let mut svg = String::new();
    let size = (1200, 900 + 24 * notes.len() as u32);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, rest) = page.split_vertically(76);
    let (panels, bottom) = rest.split_vertically(756);
    let (calls, tokens, limit) = (batch.calls, batch::TOKENS, batch.tokens_per_minute);
    let title =
        format!("{calls} calls of {tokens} tokens, against a limit of {limit} tokens a minute");
    heading(&top, &title, "Requests in each 10 s (log scale):")?;
    let longest = runs.iter().map(|run| run.seconds.len()).max().unwrap_or(0);
    for (area, run) in panels.split_evenly((3, 3)).iter().zip(runs) {
        batch_panel(area, batch, run, longest as f64 + 10.0)?;
    }
    let key = "Time is in seconds. The waits are the longest of a small call, a second tenant's call \
               and a large call of high priority, all made beside the batch.";
    for (line, note) in (0..).zip([key].into_iter().chain(notes.iter().map(String::as_str))) {
        bottom.draw_text(note, &text(18), (20, 12 + 24 * line))?;
    }
    page.present()?;
    drop((page, top, rest, panels, bottom));
    Ok(svg)
}

fn text(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

fn bold() -> TextStyle<'static> {
    ("sans-serif", 19, FontStyle::Bold).into_font().color(&INK)
}

fn heading(area: &Area<'_>, title: &str, axis: &str) -> Result<(), BoxError> {
    area.draw_text(title, &text(24), (20, 16))?;
    area.draw_text(axis, &text(17), (20, 50))?;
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

fn crowd_panel(area: &Area<'_>, crowd: &Crowd, run: &Run) -> Result<(), BoxError> {
    let (callers, limit) = (f64::from(crowd.callers), f64::from(crowd.limit));
    let span = (callers / limit * 2.4).max(30.0);
    let time = run.time.as_secs_f64();
    let beyond = if time > span { " (off the chart)" } else { "" };
    let figures = format!("{} requests, done in {time:.0} s{beyond}", run.requests());
    area.draw_text(run.name, &bold(), (64, 10))?;
    let right = text(18).pos(Pos::new(HPos::Right, VPos::Top));
    area.draw_text(&figures, &right, (WIDTH - 24, 10))?;
    let axes = Axes {
        span,
        bar_seconds: 1,
        highest: callers,
        limit,
    };
    bars(&area.margin(32, 0, 0, 0), &axes, &run.seconds)
}

fn batch_panel(
    area: &Area<'_>,
    batch: &Batch,
    run: &batch::Run,
    span: f64,
) -> Result<(), BoxError> {
    area.draw_text(
        &format!("{}: {}", run.shape, run.strategy),
        &bold(),
        (40, 10),
    )?;
    let (refusals, slowness) = (run.refusals_a_call, run.slowness);
    let figures = format!("{refusals:.2} 429s a call, {slowness:.2} of the least time");
    area.draw_text(&figures, &text(17), (40, 32))?;
    let [small, tenant, urgent] = run.waits.map(|wait| wait.as_secs_f64());
    let waits = format!("waits: small {small:.1}, tenant {tenant:.1}, high {urgent:.1}");
    area.draw_text(&waits, &text(17), (40, 52))?;
    let axes = Axes {
        span,
        bar_seconds: 10,
        highest: 5.0 * f64::from(batch.calls),
        limit: f64::from(batch.tokens_per_minute) / f64::from(batch::TOKENS) / 6.0,
    };
    bars(&area.margin(74, 0, 0, 0), &axes, &run.seconds)
}

struct Axes {
    /// The seconds that are shown.
    span: f64,
    bar_seconds: usize,
    /// The requests in a bar at the top of the chart, and at the limit.
    highest: f64,
    limit: f64,
}

fn bars(area: &Area<'_>, axes: &Axes, seconds: &[Tally]) -> Result<(), BoxError> {
    let Axes {
        span,
        bar_seconds,
        highest,
        limit,
    } = *axes;
    let mut chart = ChartBuilder::on(area)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..span, (FLOOR..highest.max(limit) * 1.2).log_scale())?;
    let whole = |value: &f64| format!("{value:.0}");
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(area.dim_in_pixel().0 as usize / 60)
        .y_labels(5)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .label_style(text(15))
        .draw()?;

    let shown = &seconds[..seconds.len().min(span as usize)];
    let series = |count: fn(&Tally) -> u32, colour: RGBColor| {
        let heights = shown
            .chunks(bar_seconds)
            .map(move |bar| bar.iter().map(count).sum::<u32>());
        let bars = heights.enumerate().filter(|(_, height)| *height > 0);
        bars.map(move |(bar, height)| {
            let (left, right) = ((bar * bar_seconds) as f64, ((bar + 1) * bar_seconds) as f64);
            Rectangle::new([(left, FLOOR), (right, f64::from(height))], colour.filled())
        })
    };
    chart.draw_series(series(|second| second.sent, REFUSED))?;
    chart.draw_series(series(|second| second.accepted, ACCEPTED))?;
    chart.draw_series([PathElement::new([(0.0, limit), (span, limit)], INK)])?;
    Ok(())
}
