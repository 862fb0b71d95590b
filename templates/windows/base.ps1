# What every PowerShell script of devbox starts with. It must also run in Windows PowerShell 5.1.
#
# PowerShell takes a program's streams for text, and recodes them. So data travels as lines of base64.

$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
$global:LASTEXITCODE = 0
try { [Console]::OutputEncoding = [Text.UTF8Encoding]::new($false) } catch {}

# Copy-Input writes standard input to a stream. A dot ends it, so that a lost connection is no short file.
function Copy-Input($to) {
    try {
        while (($line = [Console]::In.ReadLine()) -ne '.') {
            if ($null -eq $line) { throw 'the data did not arrive whole' }
            $bytes = [Convert]::FromBase64String($line)
            $to.Write($bytes, 0, $bytes.Length)
        }
    } finally { $to.Dispose() }
}

# Use-Temporary calls a script block with the path of a file that is removed afterwards.
function Use-Temporary($ending, $work) {
    $temporary = Join-Path ([IO.Path]::GetTempPath()) "devbox-$([Guid]::NewGuid())$ending"
    try { & $work $temporary } finally { [IO.File]::Delete($temporary) }
}

# Invoke-Program fails if the program does.
function Invoke-Program($program) {
    & $program @args | Out-Null
    if ($LASTEXITCODE) { throw "$program failed with status $LASTEXITCODE" }
}
