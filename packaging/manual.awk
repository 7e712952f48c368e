# Turns a --help text into a manual page. It is given name, summary, version and others.
function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

BEGIN {
    printf ".TH %s 1 \"\" \"%s\"\n.SH NAME\n%s \\- %s\n", toupper(name), version, name, summary
    print ".SH SYNOPSIS\n.nf"
    in_synopsis = 1
}

in_synopsis && /^$/ { in_synopsis = 0; print ".fi\n.SH DESCRIPTION"; next }
in_synopsis { print roff(substr($0, 8)); next }
/^$/ { print ".PP"; next }
/^[A-Z].*:$/ { print ".SS " roff(substr($0, 1, length($0) - 1)); next }

# An entry is a term and its meaning, with two spaces between them, or one after a placeholder.
/^  [^ ]/ {
    entry = substr($0, 3)
    if (!match(entry, /  +/) && !(match(entry, /[A-Z] /) && ++RSTART && RLENGTH--))
        match(entry, / +/)
    term = substr(entry, 1, RSTART - 1)
    meaning = substr(entry, RSTART + RLENGTH)
    print ".TP\n\\fB" roff(term) "\\fR\n" roff(meaning)
    next
}
{ sub(/^ +/, ""); print roff($0) }

END {
    print ".SH SEE ALSO\n" roff(others)
    print ".PP\nThe full manual is in \\fIshare/doc/ferrule\\fR, under the same prefix."
}
