//! The program's memory.

use std::time::Duration;

/// The allocator of the `tower-mend-gateway` program. The C library's keeps most of the memory that
/// a burst of large requests has used, for as long as one small block lies beyond it.
pub use mimalloc::MiMalloc as Allocator;

/// mimalloc returns free pages to the system only as it allocates, so an idle process would keep them.
pub(super) async fn give_back_free_pages() {
    // In milliseconds. With the default of a second, freed requests add to the peak of a burst.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        mimalloc::collect(true);
    }
}
