//! Internal to tower-mend: reading, rewriting and splicing providers' wire formats.
