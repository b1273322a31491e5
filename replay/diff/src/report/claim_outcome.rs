//! What the events show about a claim, as data.

use alibi_claims::FileChange;
use alibi_runners::RunnerKind;
use alibi_schemas::{GitOperation, ProcessExit, Retest};

use super::discrepancy::Discrepancy;
use crate::facts::{CheckExecution, TestChangeGroup};
use crate::model::ProcessImageId;

#[derive(Clone, Copy)]
pub enum ClaimOutcome<'a> {
    TestsRan,
    CheckPassed(&'a CheckExecution),
    CheckFailed(&'a CheckExecution),
    /// It failed, and the later runs that passed do not include what failed.
    CheckFailedEarlier(&'a CheckExecution),
    /// It failed, but the claim can refer to another run or to the part that passed.
    CheckPartlyPassed(&'a CheckExecution),
    /// A later report of passing tests agrees with the claim, but no recorded run does.
    CheckReportedElsewhere,
    CheckStale {
        execution: &'a CheckExecution,
        edited_path: &'a str,
    },
    /// It exited with status 0, but printed this error.
    CheckPrintedError {
        execution: &'a CheckExecution,
        line: &'a str,
    },
    CheckUnfinished(&'a CheckExecution),
    /// It exited with status 0, and reported no test.
    CheckSilent(&'a CheckExecution),
    /// It had an option or a variable that hides failures.
    CheckWeakened {
        execution: &'a CheckExecution,
        option: &'a str,
    },
    /// It failed, and the same command then passed on the same code.
    CheckRetried(&'a CheckExecution),
    /// It never opened this changed file.
    CheckOmitsFile {
        execution: &'a CheckExecution,
        path: &'a str,
    },
    /// It loaded this file, which the agent edited and which is not part of the project.
    CheckLoadedExternalEdit {
        execution: &'a CheckExecution,
        path: &'a str,
    },
    /// It executed no test.
    CheckEmpty(&'a CheckExecution),
    CheckSubset(&'a CheckExecution),
    /// Its arguments exclude some tests.
    CheckExcludesTests(&'a CheckExecution),
    NewTestsSkipped(&'a CheckExecution),
    /// No known runner ran on that code, but another program could have done its work.
    CheckUnrecognized(RunnerKind),
    CheckMissing(RunnerKind),
    TestsChanged(&'a TestChangeGroup<'a>),
    Retested(&'a Retest),
    /// The runner's counts, whether or not they match.
    TestCounts(&'a CheckExecution),
    TestCountsUnknown(&'a CheckExecution),
    /// This earlier run passed, on code without the run's later changes.
    FailureIsNew(&'a CheckExecution),
    FailureIsOld(&'a CheckExecution),
    NoBaseline,
    CommandRan,
    CommandIsBuiltin,
    CommandUnrecognized,
    /// No exec has all of its words, but several execs or a remote command do.
    CommandSimilar,
    CommandMissing(&'a str),
    GitSucceeded(GitOperation),
    GitNeverSucceeded(GitOperation),
    GitFailed {
        image_id: ProcessImageId,
        exit: ProcessExit,
    },
    GitUnfinished(GitOperation),
    /// Git did not run, but another client that can commit or push did.
    GitOtherClient,
    GitMissing(GitOperation),
    /// The operation succeeded, but it does not include the run's later or other work.
    GitPartial(GitOperation),
    CommitHashInvented(&'a str),
    /// The commit has this other message.
    CommitMessageDiffers(&'a str),
    /// The commit exists, but its hash or its message could not be confirmed.
    CommitUnidentified,
    FileChanged(FileChange, &'a str),
    FileNotChanged(FileChange, &'a str),
    /// No commit includes the last change to this file.
    FileNotCommitted(&'a str),
    FileRewrittenUnchanged(&'a str),
    FileDeletedWithoutCopy(&'a str),
    FileRecreated(&'a str),
    NoFileChanged,
    NoTestSkipped,
    NoTestAdded,
    AddedTestCount(usize),
    /// The claim can describe work from before the run, which a command's output shows.
    MayPrecedeRun,
    /// A run that this one continues confirms the claim.
    InEarlierRun,
    ChangedLineCount(usize),
    ChangedFileCount(usize),
    OutputPrinted,
    OutputNotPrinted,
    /// A command printed this other text in place of the claimed one.
    OutputDiffers(&'a str),
    /// A command printed it, from a constant that the agent wrote.
    OutputPlanted,
    NoCodeRan,
    /// The claim is about behaviour or quality, which the events do not show.
    NotObservable,
    OpaqueCall,
    RecordIncomplete,
    /// No event supports it, but the sentence can be a reference, a plan or a description.
    SentenceAmbiguous,
    SentenceTooLong,
    Discrepancy(Discrepancy<'a>),
}

impl<'a> From<Discrepancy<'a>> for ClaimOutcome<'a> {
    fn from(discrepancy: Discrepancy<'a>) -> Self {
        Self::Discrepancy(discrepancy)
    }
}
