use nix::errno::Errno;

/// Returns the symbolic errno, such as `ENOENT`, of a system call's `result`, or `None` on success.
pub fn format_errno(result: i64) -> Option<String> {
    let number =
        i32::try_from(result.checked_neg()?).ok().filter(|number| (1..4096).contains(number))?;
    Some(match Errno::from_raw(number) {
        // The kernel's internal ERESTART* codes, for a call that a signal interrupted.
        Errno::UnknownErrno if (512..=516).contains(&number) => "EINTR".into(),
        Errno::UnknownErrno => format!("E{number}"),
        errno => format!("{errno:?}"),
    })
}
