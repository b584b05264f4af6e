//! Writes the log to stderr. A thread of its own does that, so that a reader who stops reading
//! costs lines and never holds up a call.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread};

use tower_mend_core::call::lock;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;

/// Lines that do not fit in this are dropped.
const QUEUE_BYTES: usize = 1024 * 1024;
/// Lines gather for this long after a write, so that a busy gateway does not wake a thread for each.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
/// How long a process that is ending waits for its last lines to be read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Stderr {
    queue: Mutex<Queue>,
    has_lines: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    /// Whether any line has yet to be written, in `lines` or on the thread.
    is_busy: bool,
}

impl Stderr {
    /// Makes stderr the process's log.
    pub(super) fn start(format: LogFormat) -> io::Result<Arc<Self>> {
        let stderr = Arc::new(Self::default());
        let writer = stderr.clone();
        thread::Builder::new().spawn(move || writer.write_lines())?;

        // The layers' own events would be several lines for each call.
        let targets = Targets::new()
            .with_target("tower_mend", Level::WARN)
            .with_target("tower_mend_gateway", Level::INFO)
            .with_target("tower_mend_redis", Level::INFO);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr.clone())
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines)
            .with(targets)
            .init();
        Ok(stderr)
    }

    /// Waits a moment for the lines that are queued.
    pub(super) fn finish(&self) {
        let started = Instant::now();
        while lock(&self.queue).is_busy && started.elapsed() < FLUSH_TIMEOUT {
            thread::sleep(BATCH_INTERVAL);
        }
    }

    fn write_lines(&self) {
        let has_nothing = |queue: &mut Queue| {
            queue.is_busy = !queue.lines.is_empty();
            !queue.is_busy
        };
        while let Ok(mut queue) = self.has_lines.wait_while(lock(&self.queue), has_nothing) {
            let (lines, dropped) = (mem::take(&mut queue.lines), mem::take(&mut queue.dropped));
            drop(queue);
            if dropped > 0 {
                tracing::warn!(dropped_lines = dropped, "the log was not read in time");
            }
            _ = io::stderr().write_all(&lines);
            thread::sleep(BATCH_INTERVAL);
        }
    }
}

/// The subscriber writes each line in one piece.
impl Write for &Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&self.queue);
        if queue.lines.len() >= QUEUE_BYTES {
            queue.dropped += 1;
            metrics::counter!("tower_mend.log.dropped_lines").increment(1);
        } else {
            queue.lines.extend_from_slice(line);
            if !mem::replace(&mut queue.is_busy, true) {
                self.has_lines.notify_one();
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
