//! Input that is broken or extreme gets an answer, and no panic.
