//! How a module lists its tests.

use crate::harness::TestEnvironment;
use crate::matrix::TestScope;

/// A test's scope, path and function.
pub type TestCase = (TestScope, &'static str, fn(&TestEnvironment));

/// Defines `TESTS` from function names, grouped by [`TestScope`].
macro_rules! register_tests {
    ($($scope:ident: [$($name:ident),* $(,)?]),* $(,)?) => {
        pub const TESTS: &[crate::registry::TestCase] = &[$($(
            (crate::matrix::TestScope::$scope, concat!(module_path!(), "::", stringify!($name)), $name)
        ),*),*];
    };
}
pub(crate) use register_tests;
