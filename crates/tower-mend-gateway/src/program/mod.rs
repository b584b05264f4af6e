//! What belongs to the process: its flags, log, signals and exit code.

mod memory;
mod signals;
mod stderr;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

pub use self::memory::Allocator;
use self::signals::{Signal, Signals};
use self::stderr::Stderr;
use crate::Options;
use crate::gateway::Unbound;
use crate::settings::Settings;

/// Runs the `tower-mend-gateway` program.
#[tokio::main]
pub async fn main() -> ExitCode {
    run(&Options::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

/// An error is one of starting up. Once the gateway serves, it speaks only through its log.
async fn run(options: &Options) -> Result<ExitCode, BoxError> {
    // The usual soft limit is 1,024 descriptors. A sandbox may forbid raising it, and then fewer
    // calls are served at once.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    // Redis's TLS takes the process's provider, and panics if it would have to choose one.
    #[allow(deprecated, reason = "ring builds much faster than aws-lc-rs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let settings = Settings::of(options)?;
    let unbound = Unbound::new(&settings).await?;
    if options.check {
        println!("the settings are valid");
        return Ok(ExitCode::SUCCESS);
    }
    if options.probe {
        return match unbound.proxy.probe().await {
            true => Ok(ExitCode::SUCCESS),
            false => Err("not every route can be relied on".into()),
        };
    }
    let log = Stderr::start(settings.process.log_format)?;
    // Before the address is printed, so that no signal can come unheard.
    let mut signals = Signals::new()?;
    let gateway = unbound.bind().await?;
    // Whoever started us may read only the first line, or none, and close the pipe.
    _ = writeln!(io::stdout(), "listening on http://{}", gateway.address());
    if let Some(address) = gateway.admin_address() {
        _ = writeln!(io::stdout(), "admin on http://{address}");
    }

    tokio::spawn(memory::give_back_free_pages());
    let (proxy, address) = (gateway.proxy.clone(), gateway.address());
    let stop = CancellationToken::new();
    let second_stop = async {
        loop {
            match signals.next().await {
                Signal::Reload => proxy.reload(options, &settings.process, address),
                Signal::Stop if stop.is_cancelled() => break,
                Signal::Stop => stop.cancel(),
            }
        }
    };
    let code = tokio::select! {
        served = gateway.serve_until(stop.cancelled()) => served.map(|()| ExitCode::SUCCESS)?,
        () = second_stop => {
            tracing::error!("stopped by a second signal");
            ExitCode::FAILURE
        }
    };
    log.finish();
    Ok(code)
}
