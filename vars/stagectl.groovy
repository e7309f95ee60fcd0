// The `stagectl` step. It holds an agent and publishes; every decision is made by `stagectl jenkins`.
// Values reach the shell through the environment only, so no `sh` here takes an interpolated string.

def call(Map options = [:]) {
    def run = [started: false, pins: [], code: 0]
    stage('stagectl') {
        try {
            retry(count: 3, conditions: [agent(), nonresumable()]) {
                onAgent(options) { measure(run) }
            }
        } catch (failure) {
            // Not inside `retry`: the jobs must outlive a lost agent, for the next one to attach to.
            if (run.started) {
                cancel(options, run)
            }
            throw failure
        }
        conclude(run.code)
    }
}

// The parameters that the bot sets. Jenkins drops any that the job does not declare.
def inputs() {
    return descriptions().collect { name, text -> string(name: name, defaultValue: '', description: text) }
}

def descriptions() {
    return [
        PERF_STAGE_LIST: 'Stage names or patterns, separated by commas. Empty: the pre-merge stages of a pull request, and all but the on-demand stages of a branch.',
        PERF_PULL_REQUEST: 'The number of the pull request. Empty: measure the target branch, and feed its baselines.',
        PERF_COMMIT: 'The full id of the commit to measure. Empty: the newest.',
        PERF_TARGET_BRANCH: 'The branch that gives gates, evidence and baselines. Empty: the default branch.',
        PERF_TARGET_COMMIT: 'The commit of that branch. Empty: the newest.',
        PERF_OPTIONS: 'The flags of the comment as JSON, such as {"disable_fail_fast": true}.',
        PERF_REQUEST: 'Set by the bot. Builds with the same value share one run.',
    ]
}

def measure(Map run) {
    dir('stagectl-results') { deleteDir() }
    try {
        // A later agent must measure the same commits, even if the branches have moved.
        if (!run.pins) {
            run.code = sh(script: 'stagectl jenkins pin', returnStatus: true)
            if (run.code != 0) {
                return
            }
            run.pins = lines('stagectl-results/pins.txt')
        }
        withEnv(run.pins) {
            sh(script: 'stagectl jenkins sweep', returnStatus: true)
            run.started = true
            // A negative code or 137 means that the watcher was lost, not the jobs: attach again.
            for (int attempt = 0; attempt < 3; attempt++) {
                run.code = sh(script: 'stagectl jenkins run', returnStatus: true)
                if (run.code >= 0 && run.code != 137) {
                    return
                }
            }
            sh(script: 'stagectl jenkins cancel', returnStatus: true)
        }
    } finally {
        publish()
    }
}

def cancel(Map options, Map run) {
    try {
        timeout(time: 10, unit: 'MINUTES') {
            onAgent(options) {
                withEnv(run.pins) { sh 'stagectl jenkins cancel' }
            }
        }
    } catch (failure) {
        echo "The Slurm jobs could not be cancelled, and are left to the next sweep: ${failure}"
    }
}

def publish() {
    archiveArtifacts(artifacts: 'stagectl-results/**', allowEmptyArchive: true, followSymlinks: false)
    junit(testResults: 'stagectl-results/run/junit.xml', allowEmptyResults: true, keepProperties: true,
          skipMarkingBuildUnstable: true)
    publishHTML(target: [reportName: 'stagectl', reportDir: 'stagectl-results/run', reportFiles: 'report.html',
                         keepAll: true, allowMissing: true, alwaysLinkToLastBuild: true])
    for (String line : lines('stagectl-results/plots.txt')) {
        def cells = line.tokenize('\t')
        plot(csvFileName: cells[0], group: cells[1], title: cells[2], yaxis: cells[3], style: 'line',
             keepRecords: true, csvSeries: [[file: 'stagectl-results/plots/' + cells[0]]])
    }
    def description = lines('stagectl-results/description.txt')
    if (description) {
        currentBuild.description = description.join('\n')
    }
}

def conclude(int code) {
    if (code == 130) {
        currentBuild.result = 'ABORTED'
        error 'The run was cancelled.'
    } else if (code == 4 || code < 0 || code == 137) {
        unstable 'The infrastructure failed, so this is no verdict on the code.'
    } else if (code != 0) {
        error "stagectl exited with ${code}. The build's description or its console says why."
    }
}

def onAgent(Map options, Closure body) {
    if (env.NODE_NAME) {
        withTools(options, body)
    } else {
        node(options.agent ?: env.STAGECTL_AGENT ?: '') { withTools(options, body) }
    }
}

// Works beside the workspace, which may hold the pull request: Python and git would obey files that they find there.
def withTools(Map options, Closure body) {
    dir(pwd(tmp: true) + '/stagectl') {
        withEnv(variables(options)) {
            withEnv(options.installFromScm ? install() : []) { withSecrets(options, body) }
        }
    }
}

// Returns what the environment needs to find the command.
def install() {
    if (sh(script: 'command -v stagectl', returnStatus: true) == 0) {
        return []
    }
    if (env.CHANGE_ID) {
        error 'Install stagectl on the agent: it is never taken from a pull request.'
    }
    checkOut()
    sh 'python3 -m venv --clear stagectl-venv && stagectl-venv/bin/pip install --quiet "./stagectl-source[postgres]"'
    return ["PATH+STAGECTL=${pwd()}/stagectl-venv/bin"]
}

// Returns the address of the job's repository. Asking `scm` for it may need a script approval.
def checkOut() {
    def url = null
    dir('stagectl-source') { url = checkout(scm).GIT_URL }
    return url
}

def variables(Map options) {
    def values = [
        STAGECTL_REPO: options.repo ?: env.STAGECTL_REPO ?: checkOut(),
        STAGECTL_STAGES: options.stages ?: env.STAGECTL_STAGES,
        STAGECTL_OVERLAY: options.overlay ?: env.STAGECTL_OVERLAY,
        STAGECTL_CLUSTER: options.cluster ?: env.STAGECTL_CLUSTER,
        STAGECTL_HISTORY: options.history ?: env.STAGECTL_HISTORY,
        STAGECTL_SIMULATE: options.simulate ?: env.STAGECTL_SIMULATE,
        PERF_ARTIFACT: options.artifact,
        PERF_IMAGE: options.image,
    ]
    def fallbacks = [
        PERF_PULL_REQUEST: env.CHANGE_ID,
        PERF_TARGET_BRANCH: env.CHANGE_TARGET ?: env.BRANCH_NAME,
        PERF_COMMIT: options.commit,
        PERF_STAGE_LIST: options.stageList,
    ]
    descriptions().each { name, text -> values[name] = params[name] ?: fallbacks[name] }
    return values.collect { name, value -> "${name}=${value ?: ''}" }
}

def withSecrets(Map options, Closure body) {
    def git = options.gitCredentials ?: env.STAGECTL_GIT_CREDENTIALS
    def history = options.historyCredentials ?: env.STAGECTL_HISTORY_CREDENTIALS
    def jenkins = options.jenkinsCredentials ?: env.STAGECTL_JENKINS_CREDENTIALS
    def ssh = options.sshCredentials ?: env.STAGECTL_SSH_CREDENTIALS
    def bindings = []
    if (git) {
        // Not gitUsernamePassword, which leaves the token in files that a job of the same user could read.
        bindings.add(usernamePassword(credentialsId: git, usernameVariable: 'GIT_USERNAME',
                                      passwordVariable: 'GIT_PASSWORD'))
    }
    if (history) {
        bindings.add(string(credentialsId: history, variable: 'STAGECTL_HISTORY'))
    }
    if (jenkins) {
        bindings.add(usernamePassword(credentialsId: jenkins, usernameVariable: 'STAGECTL_JENKINS_USER',
                                      passwordVariable: 'STAGECTL_JENKINS_TOKEN'))
    }
    withCredentials(bindings) {
        if (ssh) {
            sshagent(credentials: [ssh]) { body() }
        } else {
            body()
        }
    }
}

def lines(String file) {
    return fileExists(file) ? readFile(file: file, encoding: 'UTF-8').tokenize('\n') : []
}

return this
