//! Internal to tower-mend: failures, events, the call and its report.
