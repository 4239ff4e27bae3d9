//! The one error type. Its code is stable, and reaches JavaScript as `WeftError.code`.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code { $($(#[$doc])* $variant,)* }

        impl Code {
            pub fn name(self) -> &'static str {
                match self { $(Code::$variant => $name,)* }
            }
        }
    };
}

codes! {
    /// The file is ONNX, but breaks ONNX's rules.
    InvalidModel "invalid-model",
    NotOnnx "not-onnx",
    TruncatedModel "truncated-model",
    HtmlPage "html-page",
    GitLfsPointer "git-lfs-pointer",
    MissingExternalData "missing-external-data",
    UnsupportedOperator "unsupported-operator",
    /// Valid, but Weft cannot do it.
    Unsupported "unsupported",
    LimitExceeded "limit-exceeded",
    MissingInput "missing-input",
    UnknownInput "unknown-input",
    UnknownOutput "unknown-output",
    WrongType "wrong-type",
    WrongShape "wrong-shape",
    IndexOutOfRange "index-out-of-range",
    InvalidArgument "invalid-argument",
    InvalidKernel "invalid-kernel",
    Disposed "disposed",
    Aborted "aborted",
    OutOfMemory "out-of-memory",
    WebGpuUnavailable "webgpu-unavailable",
    DeviceLost "device-lost",
    /// A fault of Weft's own.
    Internal "internal",
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Code, String)>);

impl Error {
    #[cold]
    pub fn new(code: Code, message: String) -> Self {
        Error(Box::new((code, message)))
    }

    /// Takes unformatted arguments, so that each of the many call sites stays a few bytes long.
    #[cold]
    #[inline(never)]
    pub fn formatted(code: Code, message: fmt::Arguments) -> Self {
        Error::new(code, fmt::format(message))
    }

    pub fn code(&self) -> Code {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Says where the error arose, such as a node's name.
    pub fn within(self, place: &str) -> Self {
        Error::new(self.code(), format!("{place}: {}", self.message()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code().name(), self.message())
    }
}

impl std::error::Error for Error {}

/// `error!(WrongShape, "got {shape}")` makes an [`Error`].
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)*) => { $crate::Error::formatted($crate::Code::$code, format_args!($($message)*)) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)*) => { return Err($crate::error!($($error)*)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)*);
        }
    };
}
