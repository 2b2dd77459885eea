//! What each `backward` keeps for later passes.
