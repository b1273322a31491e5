//! The only route from a task to its database. The proxy authenticates to the server, so the task
//! never has the role's password.

mod catalog;
mod database_proxy;
mod events;
mod parameters;
mod request_tracker;
mod session;
mod startup;
mod state;

pub(crate) use catalog::{OWNED_DATABASES, allow_connections};
pub use database_proxy::DatabaseProxy;
pub use events::SessionObserver;
