//! Registers tests together with the programs that they require.

use crate::environment::TestEnvironment;

/// The required programs, the test's name, and its function.
pub type TestCase = (&'static [&'static str], &'static str, fn(&TestEnvironment));

/// Defines a module's `TESTS`, from lists of functions that are keyed by their required programs.
macro_rules! list_tests {
    ($($programs:tt: [$($name:ident),* $(,)?]),* $(,)?) => {
        pub const TESTS: &[crate::harness::TestCase] =
            &[$($((&$programs, concat!(module_path!(), "::", stringify!($name)), $name)),*),*];
    };
}
pub(crate) use list_tests;
