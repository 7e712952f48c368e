# Completion for bash. The words come from the command's own help, so they are never out of date.
# shellcheck shell=bash
_ferrule() {
    local word=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[1]} help choices
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("$1" --help | sed -n 's/^  \([a-z]*\) .*/\1/p')"
    else
        help=$("$1" "$command" --help 2>/dev/null)
        if [[ $command == perf && ${COMP_WORDS[COMP_CWORD - 1]} == -t ]]; then
            choices=$(sed -n 's/^  \([a-z]*_[a-z_]*\) .*/\1/p' <<<"$help")
        elif [[ $word == -* ]]; then
            choices=$(grep -oE -- '(^  |, |perf |\| |\[)(--[a-z][a-z-]*|-[a-zA-Z0-9])' <<<"$help" |
                sed 's/^[^-]*//' | sort -u)
        elif [[ $command == run && ${COMP_WORDS[COMP_CWORD - 1]} =~ ^(run|--|--ucp-only|--report)$ ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$word")
            return
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}
complete -o default -F _ferrule ferrule
