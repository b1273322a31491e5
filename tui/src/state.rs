//! The root of the TUI's state.

use std::sync::Arc;
use std::time::Duration;

use alibi_recorder::{RunDirectory, RunStore};

use crate::context::{AppContext, RunPosition, ScreenRequest};
use crate::controller::RunController;
use crate::jobs::JobSpawner;
use crate::keymap::KeyScope;
use crate::screens::chain::ChainScreen;
use crate::screens::comparison::ComparisonScreen;
use crate::screens::launcher::LauncherScreen;
use crate::screens::run::RunScreen;
use crate::screens::run_list::RunListScreen;

/// The screen that the TUI opens with.
pub enum InitialScreen {
    RunList,
    /// A run at its latest event, following new events.
    Watch(RunDirectory),
    /// A run at its first event.
    Replay(RunDirectory),
}

pub struct State {
    pub context: AppContext,
    pub screen: Screen,
    /// The screens that Esc returns to, most recent last.
    pub back_stack: Vec<Screen>,
    pub has_color: bool,
    pub should_quit: bool,
}

pub enum Screen {
    RunList(Box<RunListScreen>),
    Launcher(Box<LauncherScreen>),
    Chain(Box<ChainScreen>),
    Comparison(Box<ComparisonScreen>),
    Run(Box<RunScreen>),
}

impl State {
    pub fn new(
        store: RunStore,
        controller: Arc<dyn RunController>,
        spawner: JobSpawner,
        initial_screen: InitialScreen,
        has_color: bool,
    ) -> alibi_view::Result<Self> {
        let context = AppContext::new(store, controller, spawner);
        let request = match initial_screen {
            InitialScreen::RunList => ScreenRequest::RunList,
            InitialScreen::Watch(run) => ScreenRequest::Run(run, RunPosition::Latest),
            InitialScreen::Replay(run) => ScreenRequest::Run(run, RunPosition::Start),
        };
        let screen = Screen::open(request, &context)?;
        Ok(Self { context, screen, back_stack: Vec::new(), has_color, should_quit: false })
    }
}

impl Screen {
    pub fn open(request: ScreenRequest, context: &AppContext) -> alibi_view::Result<Self> {
        Ok(match request {
            ScreenRequest::RunList => Self::RunList(RunListScreen::open(context)?.into()),
            ScreenRequest::Launcher => Self::Launcher(LauncherScreen::open(context).into()),
            ScreenRequest::LaunchReview(source) => {
                Self::Launcher(LauncherScreen::open_review(*source).into())
            }
            ScreenRequest::Rewind(source) => {
                Self::Launcher(LauncherScreen::open_rewind(*source, context).into())
            }
            ScreenRequest::Chain(run) => Self::Chain(ChainScreen::open(run, context).into()),
            ScreenRequest::Comparison(runs) => {
                Self::Comparison(ComparisonScreen::open(&runs, context)?.into())
            }
            ScreenRequest::Run(directory, position) => {
                Self::Run(RunScreen::open(directory, position, context)?.into())
            }
        })
    }

    pub fn key_scope(&self) -> KeyScope {
        match self {
            Self::RunList(_) => KeyScope::RunList,
            Self::Launcher(_) => KeyScope::Launcher,
            Self::Chain(_) => KeyScope::Chain,
            Self::Comparison(_) => KeyScope::Comparison,
            Self::Run(_) => KeyScope::Run,
        }
    }

    /// The longest time that the event loop may block before it polls this screen again.
    pub fn poll_timeout(&self) -> Option<Duration> {
        match self {
            Self::RunList(screen) => Some(screen.poll_timeout()),
            Self::Run(screen) => screen.poll_timeout(),
            Self::Launcher(_) | Self::Chain(_) | Self::Comparison(_) => None,
        }
    }
}
