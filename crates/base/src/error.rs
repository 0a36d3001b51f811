//! The one error type.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

/// What callers may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Other,
    /// The call is wrong on any device, or exceeds a limit of this one.
    InvalidArgument,
    NotFound,
    /// The device, its driver or this version of the library lacks the feature.
    Unsupported,
    OutOfMemory,
    /// The driver has shut down because the process is exiting.
    ShutDown,
}

impl ErrorKind {
    /// For `map_err`: keeps an error's message, and gives it this kind.
    pub fn reclassify_error(self) -> impl Fn(Error) -> Error {
        move |error| Error(Box::new((self, error.0.1)))
    }
}

/// A kind and a message. Boxed, so that a `Result<()>` fits a register.
#[derive(Clone, Debug)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, cause: fmt::Arguments) -> Self {
        Self(Box::new((kind, cause.to_string())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// Puts what was being done in front of the cause.
    #[cold]
    pub fn add_context(self, context: impl Display) -> Self {
        Self::new(self.kind(), format_args!("{context}: {self}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// Makes an [`Error`] from a format string. A prefix such as `NotFound:` gives its [`ErrorKind`].
#[macro_export]
macro_rules! error {
    ($kind:ident: $($cause:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($cause)*))
    };
    ($($cause:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::Other, format_args!($($cause)*))
    };
}

/// Returns the error that [`error!`] makes from the same arguments.
#[macro_export]
macro_rules! bail {
    ($($cause:tt)*) => {
        return Err($crate::error!($($cause)*))
    };
}
