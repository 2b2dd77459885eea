//! The kinds of mistake. Their names are part of the stable interface.

use std::fmt;

use super::Severity;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $severity:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The severity without `--eager` or `--deny warnings`.
            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$variant => Severity::$severity,)*
                }
            }
        }
    };
}

codes! {
    /// The text is not a `.gir` program.
    Syntax = "syntax", Error;
    /// No value, variable, optimizer or operation has this name.
    UnknownName = "unknown-name", Error;
    /// A name is declared twice, or a declared name is bound.
    DuplicateName = "duplicate-name", Error;
    /// An argument is missing, extra, of the wrong kind or out of range.
    Argument = "bad-argument", Error;
    Type = "type-mismatch", Error;
    Shape = "shape-mismatch", Error;
    /// PyTorch has this option and graphc does not.
    Unsupported = "unsupported", Error;
    /// The program is past one of the documented limits.
    Limit = "limit", Error;
    /// An operation accepts arguments that are unlikely to be meant.
    SuspectArgument = "suspect-argument", Warning;
    /// `grad` aims at a value without a history.
    NoHistory = "no-history", Error;
    FreedGraph = "freed-graph", Error;
    CarriedHistory = "carried-history", Error;
    ConstantLoss = "constant-loss", Error;
    StaleGradient = "stale-gradient", Warning;
    NoGradient = "no-gradient", Warning;
    DetachedLoss = "detached-loss", Warning;
    MixedGradients = "mixed-gradients", Warning;
    NeverZeroed = "never-zeroed", Warning;
    LateClip = "late-clip", Warning;
    LeakedHistory = "leaked-history", Warning;
    LossBroadcast = "loss-broadcast", Warning;
    DoubleSoftmax = "double-softmax", Warning;
    UnusedTarget = "unused-target", Warning;
    LostGradient = "lost-gradient", Warning;
    ZeroDerivative = "zero-derivative", Warning;
    SharedTarget = "shared-target", Warning;
    InplaceOverwrite = "inplace-overwrite", Error;
}

impl Code {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.name() == name)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
