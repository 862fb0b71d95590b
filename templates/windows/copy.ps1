# `devbox cp` and the file provisioner. They use the tar that comes with Windows 10 and Server 2019.

# Resolve-Target takes a path from the home folder. It also takes C:/x, and scp's /C:/x.
function Resolve-Target($path) {
    $path = $path -replace '^\.?/(?=[a-z]:)' -replace '^~(?=$|[/\\])', '.' -replace '^([a-z]:)$', '$1/'
    [IO.Path]::GetFullPath([IO.Path]::Combine($HOME, $path))
}

# Show-Target answers as locate.sh does.
function Show-Target($path) {
    $path = Resolve-Target $path
    $what = 'nowhere'
    if ([IO.Directory]::Exists($path)) { $what = 'folder' }
    elseif ([IO.File]::Exists($path)) { $what = 'file' }
    elseif ([IO.Directory]::Exists([IO.Path]::GetDirectoryName($path))) { $what = 'new' }
    [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes("`0$what $($path.Replace('\', '/'))`0"))
}

function Receive-Archive($folder) {
    # A folder that ends in a backslash would lose its closing quote on the way to tar.
    $folder = [IO.Directory]::CreateDirectory((Resolve-Target $folder)).FullName.Replace('\', '/')
    Use-Temporary .tar {
        Copy-Input ([IO.File]::Create($args[0]))
        Invoke-Program tar -xf $args[0] -C $folder
    }
}

function Receive-File($path, $name) {
    $target = Resolve-Target $path
    if ($path -match '[/\\]$' -or [IO.Directory]::Exists($target)) {
        if (!$name) { throw "$target is a folder" }
        $target = [IO.Path]::Combine($target, $name)
    }
    $null = [IO.Directory]::CreateDirectory([IO.Path]::GetDirectoryName($target))
    Use-Temporary .part {
        Copy-Input ([IO.File]::Create($args[0]))
        [IO.File]::Copy($args[0], $target, $true)
    }
}

# Send-Archive gives a folder as "./" and its contents, and a file as the only member.
function Send-Archive($path) {
    $path = Resolve-Target $path
    $member = '.'
    if ([IO.File]::Exists($path)) {
        $path, $member = [IO.Path]::GetDirectoryName($path), "./$([IO.Path]::GetFileName($path))"
    } elseif (![IO.Directory]::Exists($path)) { exit 66 }
    Use-Temporary .tar {
        Invoke-Program tar --format pax -cf $args[0] -C $path.Replace('\', '/') $member
        $from, $bytes = [IO.File]::OpenRead($args[0]), [byte[]]::new(49152)
        try {
            while ($n = $from.Read($bytes, 0, $bytes.Length)) { [Console]::Out.WriteLine([Convert]::ToBase64String($bytes, 0, $n)) }
        } finally { $from.Dispose() }
    }
}
