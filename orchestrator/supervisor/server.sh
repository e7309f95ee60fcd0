# Runs a rank's own program, perhaps behind a launcher. A script sets "$@" to it, and reads this file.
#
# It records the process id, so that the server alone can be told to stop: a signal to the whole step
# kills the launcher first, and the server never confirms. It reports the exit, because a launcher
# outlives a server that crashed.

sh -c 'echo $$ >"$STAGECTL_STATE.pid"; exec "$@"' "$STAGECTL_STEP" "$@"
status=$?
echo $status >"$STAGECTL_STATE.exit"
kill -USR1 "$STAGECTL_WRAPPER" 2>/dev/null
exit $status
