//! The error type of every fallible function of the kit.

use std::fmt;

use coracle_escape::{escape_line, escape_lines};

/// Why the kit could not do what it was asked. The text is for people, and may change.
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let error = coracle::Cluster::builder().flag("--no-such-flag").start().await.unwrap_err();
/// assert!(error.to_string().contains("--no-such-flag"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Error {
    message: String,
}

/// A result whose error is the kit's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: escape_lines(message) }
    }

    /// Keeps the line breaks of a control's own timeout message. Any other message may come from a webhook, so it is
    /// escaped to one line.
    pub(crate) fn from_control_status(status: tonic::Status) -> Self {
        let is_own = status.code() == tonic::Code::DeadlineExceeded;
        if is_own { Self::new(status.message()) } else { status.into() }
    }

    /// Fails if there are any `mistakes`. Each is a sentence about a fault, a rule or an annotation that had no effect.
    #[doc(hidden)]
    pub fn check_mistakes(mistakes: &[String]) -> Result<()> {
        if mistakes.is_empty() {
            return Ok(());
        }
        let lines: String = mistakes.iter().map(|mistake| format!("\n  {}", escape_line(mistake))).collect();
        Err(Self::new(format_args!("the test checks less than it asks for:{lines}")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

/// The same as `Display`, because a test that returns an error prints its `Debug` form.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format_args!("{error:#}"))
    }
}

#[doc(hidden)]
impl From<coracle_api::Status> for Error {
    fn from(status: coracle_api::Status) -> Self {
        Self::new(escape_line(status))
    }
}

#[doc(hidden)]
impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        let root = std::iter::successors(std::error::Error::source(&status), |&error| error.source()).last();
        match root {
            Some(root) => Self::new(format_args!("no answer from the cluster: {root}")),
            None if status.code() == tonic::Code::Unimplemented && status.message().is_empty() => {
                Self::new("this server does not offer that control")
            }
            // tonic says this of an answer that is plain HTTP.
            None if status.message().contains("grpc-status header missing")
                || status.message().contains("invalid compression flag") =>
            {
                Self::new("the kubeconfig's server is not Coracle: it does not answer gRPC")
            }
            None => Self::new(escape_line(status.message())),
        }
    }
}
