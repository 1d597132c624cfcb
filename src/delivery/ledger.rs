//! Which mails have been published. Pure: records and listings in, records out.
//!
//! | Record | Meaning |
//! |---|---|
//! | `ID DIGEST` | this mail has been published |
//! | `partial ID DIGEST` | likewise, but its messages left something out |
//! | `kept ID DIGEST` | it has been published, and is to stay in the mailbox |
//! | `cursor OWNER CURSOR` | so are all the mails that the cursor covers |

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::id;
use crate::mail::{Cursor, Listing, MailId};

/// Starts the record of a mail whose messages left something out. Settings can change before the mail is settled.
pub const PARTIAL: &str = "partial ";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    /// Stands for the mailbox. Another mailbox can have the same ids, and its cursor must not hide our mail.
    owner: u64,
    entries: HashMap<MailId, Entry>,
    cursor: Option<Cursor>,
    /// By owner. They are kept, so that a start with a mistyped user or folder does not cost the right one its cursor.
    other_cursors: BTreeMap<u64, Cursor>,
    /// Noted as kept since the last listing.
    newly_kept: Vec<MailId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerState {
    New,
    /// Published, if the mail still has this digest.
    Recorded(u128),
    /// Published, and left in the mailbox for good.
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    digest: u128,
    is_partial: bool,
    is_kept: bool,
    /// Read from the broker, and not yet compared with the mail, which a cursor would then vouch for unseen.
    is_unchecked: bool,
}

impl Ledger {
    pub fn new(owner: u64) -> Self {
        Self { owner, ..Self::default() }
    }

    /// Applies a stored record, and tells whether it is one of the ledger's kinds.
    pub fn read(&mut self, record: &str) -> Result<bool, String> {
        let (kind, rest) = record.split_once(' ').unwrap_or((record, ""));
        let read = match kind {
            "cursor" => self.read_cursor(rest),
            "kept" | "partial" => self.read_entry(kind, rest),
            _ if MailId::KINDS.contains(&kind) => self.read_entry("", record),
            _ => return Ok(false),
        };
        read.map(|()| true).ok_or_else(|| format!("it has a damaged {kind} record"))
    }

    pub fn record(id: MailId, digest: u128) -> String {
        let mut record = String::with_capacity(64);
        id.write(&mut record);
        record.push(' ');
        id::push_short_hex(digest, &mut record);
        record
    }

    /// Everything that still counts.
    pub fn records(&self) -> impl Iterator<Item = String> {
        let cursors = self.cursor.iter().map(|cursor| (&self.owner, cursor)).chain(&self.other_cursors);
        let entries = self.entries.iter().map(|(&id, entry)| match Self::record(id, entry.digest) {
            record if entry.is_kept => format!("kept {record}"),
            record if entry.is_partial => format!("{PARTIAL}{record}"),
            record => record,
        });
        cursors.map(|(owner, cursor)| format!("cursor {owner:x} {cursor}")).chain(entries)
    }

    pub fn size(&self) -> usize {
        self.entries.len() + usize::from(self.cursor.is_some()) + self.other_cursors.len()
    }

    pub fn insert(&mut self, id: MailId, digest: u128, is_partial: bool) {
        self.entries.insert(id, Entry { digest, is_partial, is_kept: false, is_unchecked: false });
    }

    /// Notes that a published mail is to stay in the mailbox.
    pub fn keep(&mut self, id: MailId) {
        self.entries.entry(id).and_modify(|entry| entry.is_kept = true);
        self.newly_kept.push(id);
    }

    pub fn state(&self, id: MailId) -> LedgerState {
        match self.entries.get(&id) {
            Some(&Entry { digest, is_kept: false, .. }) => LedgerState::Recorded(digest),
            None if !self.cursor.as_ref().is_some_and(|cursor| cursor.covers(id)) => LedgerState::New,
            _ => LedgerState::Kept,
        }
    }

    pub fn is_partial(&self, id: MailId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.is_partial)
    }

    pub fn is_unchecked(&self, id: MailId) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.is_unchecked)
    }

    pub fn cursor(&self) -> Option<&Cursor> {
        self.cursor.as_ref()
    }

    pub fn has_only_other_cursors(&self) -> bool {
        self.cursor.is_none() && !self.other_cursors.is_empty()
    }

    /// Forgets the mails that a listing lacks, and moves the cursor over those that are kept. Tells whether the cursor
    /// or the kept mails have changed.
    pub fn retire(&mut self, listing: &Listing, keeps_all: bool) -> bool {
        let (before, newly_kept) = (self.cursor.clone(), std::mem::take(&mut self.newly_kept));
        if listing.renumbered.is_some() {
            // An entry that is checked by its digest does no harm.
            self.entries.retain(|_, entry| !keeps_all && !entry.is_kept);
            self.cursor = None;
        }
        if self.entries.is_empty() && self.cursor.is_none() {
            return before.is_some();
        }
        let listed: HashSet<MailId> = listing.mails.iter().map(|mail| mail.id).collect();
        self.entries.retain(|id, _| listed.contains(id));
        let is_kept =
            |id| self.entries.get(&id).is_some_and(|entry| entry.is_kept || (keeps_all && !entry.is_unchecked));
        self.cursor = Cursor::advance(self.cursor.as_ref(), listing, is_kept);
        if let Some(cursor) = &self.cursor {
            self.entries.retain(|&id, _| !cursor.covers(id));
        }
        self.entries.shrink_to(2 * self.entries.len());
        self.cursor != before || newly_kept.iter().any(|id| listed.contains(id))
    }

    fn read_cursor(&mut self, text: &str) -> Option<()> {
        let (owner, cursor) = text.split_once(' ')?;
        match (u64::from_str_radix(owner, 16).ok()?, Cursor::parse(cursor)?) {
            (owner, cursor) if owner == self.owner => self.cursor = Some(cursor),
            (owner, cursor) => _ = self.other_cursors.insert(owner, cursor),
        }
        Some(())
    }

    fn read_entry(&mut self, mark: &str, text: &str) -> Option<()> {
        let (id, digest) = text.rsplit_once(' ')?;
        let (id, digest) = (MailId::parse(id)?, u128::from_str_radix(digest, 16).ok()?);
        let (is_partial, is_kept) = (mark == "partial", mark == "kept");
        self.entries.insert(id, Entry { digest, is_partial, is_kept, is_unchecked: Cursor::can_cover(id) });
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::LedgerState::{Kept, New, Recorded};
    use super::*;

    fn stored<'a>(owner: u64, records: impl IntoIterator<Item = &'a str>) -> Ledger {
        let mut ledger = Ledger::new(owner);
        records.into_iter().for_each(|record| assert_eq!(ledger.read(record), Ok(true)));
        ledger
    }

    fn id(text: &str) -> MailId {
        MailId::parse(text).unwrap()
    }

    #[test]
    fn stored_records_of_version_1_open_and_are_written_the_same() {
        let records = ["cursor 2a 9 20 4 17", "imap 9 21 ff", "pop3 102030405060708090a0b0c ee", "kept pop3 1 0"];
        let ledger = stored(42, records);
        let ids = ["imap 9 3", "imap 9 4", "imap 9 20", "imap 9 21", "imap 9 22", "imap 8 3", "pop3 1"];
        assert_eq!(ids.map(|text| ledger.state(id(text))), [Kept, New, Kept, Recorded(255), New, New, Kept]);
        assert_eq!(ledger.state(MailId::Pop3([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12])), Recorded(238));
        assert_eq!(ledger.records().collect::<BTreeSet<_>>(), records.map(String::from).into());
    }

    #[test]
    fn a_digest_of_any_length_is_written_with_no_leading_zeros() {
        for digest in (0..128).map(|shift| u128::MAX >> shift).chain([0]) {
            assert_eq!(Ledger::record(id("imap 9 4294967295"), digest), format!("imap 9 4294967295 {digest:x}"));
        }
    }

    #[test]
    fn a_cursor_hides_nothing_in_another_mailbox() {
        assert_eq!(stored(43, ["cursor 2a 9 20"]).state(id("imap 9 3")), New);
    }
}
