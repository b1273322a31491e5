//! Runs are written by the real recorder, and git is the oracle for the patches.
#![cfg(test)]

mod artifacts;
mod fixture;
mod guards;
mod merging;
mod patch;
mod projects;
mod random_trees;
mod secrets;
mod transactions;
