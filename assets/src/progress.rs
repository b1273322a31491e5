//! Progress reports for slow operations.

/// Called before each step that can be slow.
pub type ProgressCallback<'a> = &'a (dyn Fn(ProgressStep<'_>) + Sync);

/// The description of a step that is about to start.
#[derive(Clone, Copy, Debug)]
pub enum ProgressStep<'a> {
    /// A step that every run performs.
    EveryRun(&'a str),
    /// A step whose result is cached, so later runs skip it.
    CacheFill(&'a str),
}
