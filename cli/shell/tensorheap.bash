# shellcheck shell=bash
# Completion of tensorheap for bash. The program itself says what fits: first what kind of thing,
# then for "words" each candidate with a tab and its description.
_tensorheap() {
  local current=${COMP_WORDS[COMP_CWORD]} kind word words=() i
  # Bash splits words at : and =, and replaces only the last piece.
  for ((i = 1; i <= COMP_CWORD; i++)); do
    if ((i > 1)) && [[ ${COMP_WORDS[i]} == : || ${COMP_WORDS[i - 1]} == : ]]; then
      words[-1]+=${COMP_WORDS[i]}
    elif [[ ${COMP_WORDS[i]} != = ]]; then
      words+=("${COMP_WORDS[i]}")
    elif ((i == COMP_CWORD)); then
      words+=("")
    fi
  done
  [[ $current != [:=] ]] || current=
  local before=${words[-1]%"$current"}
  words[-1]=${words[-1]//\\/}

  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r word _; do
      printf -v word %q "${word#"$before"}"
      COMPREPLY+=("$word")
    done
  } < <("${COMP_WORDS[0]}" completion words -- "${words[@]}" 2> /dev/null)
  case $kind in
    files) compopt -o default 2> /dev/null ;;
    directories) compopt -o dirnames 2> /dev/null ;;
    programs) mapfile -t COMPREPLY < <(compgen -c -- "$current") ;;
  esac
  return 0
}
complete -F _tensorheap tensorheap
