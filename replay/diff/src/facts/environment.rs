//! The environment of a process, from the differences that each exec records.

use crate::model::{ProcessImageId, ProcessModel};

const MAX_ANCESTOR_COUNT: usize = 256;

/// Returns the value of the variable `name` in the image, if an exec of the run set it. The model
/// has only the variables that hold options.
pub fn find_variable<'a>(
    model: &'a ProcessModel,
    image_id: ProcessImageId,
    name: &str,
) -> Option<&'a str> {
    let ancestors =
        std::iter::successors(Some(image_id), |image_id| model.images[*image_id].parent);
    let mut execs =
        ancestors.take(MAX_ANCESTOR_COUNT).filter_map(|image_id| model.get_exec(image_id));
    execs.find_map(|exec| exec.env.get(name))?.as_deref()
}
