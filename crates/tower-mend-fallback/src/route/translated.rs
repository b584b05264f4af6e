//! Translation is a part of the fitting step.
